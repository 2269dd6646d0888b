"""Alembic's script folder. A revision that has been released is never edited."""
