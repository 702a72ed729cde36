"""The Django admin. It writes through the same services as the pages and the API."""

from portal.admin import budgets, clusters, elastic, finance, notifications, records, reviews, users

__all__ = ["budgets", "clusters", "elastic", "finance", "notifications", "records", "reviews", "users"]
