"""The Django admin. It writes through the same services as the pages and the API."""

from portal.admin import budgets, clusters, elastic, records, users

__all__ = ["budgets", "clusters", "elastic", "records", "users"]
