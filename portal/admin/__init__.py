"""The Django admin. It writes through the same services as the pages and the API."""

from portal.admin import budgets, clusters, records, users

__all__ = ["budgets", "clusters", "records", "users"]
