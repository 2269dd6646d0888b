"""The hub's database: its tables, transactions, migrations and backups."""
