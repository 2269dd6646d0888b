"""The commands that work on a hub's own machine."""

from pathlib import Path

import click

from stepsight.cli.paths import LocalPath
from stepsight.model.errors import import_extra

EXTRA_MODULES = ("fastapi", "sqlalchemy", "alembic", "argon2", "cryptography", "aiohttp", "prometheus_client")
DATA_DIR = click.option(
    "--data-dir",
    type=LocalPath(),
    metavar="DIR",
    default="~/.local/share/stepsight/hub",
    help="Where the hub keeps its database and key.  [default: ~/.local/share/stepsight/hub]",
)


def _require_extra() -> None:
    for module in EXTRA_MODULES:
        import_extra(module, extra="hub", needed_for="Running a hub")


@click.command()
@DATA_DIR
@click.option(
    "--host", metavar="ADDRESS", default="127.0.0.1", show_default=True, help="The address to listen on; :: is all."
)
@click.option("--port", type=click.IntRange(0, 65535), metavar="N", default=6100, help="0 takes any.  [default: 6100]")
@click.option("--mount-root", type=LocalPath(), metavar="DIR", multiple=True, help="A folder that may be mounted.")
@click.option("--allow-endpoint", metavar="URL", multiple=True, help="An S3 or OSS endpoint that members may name.")
@click.option("--config", type=LocalPath(), metavar="FILE", help="[default: hub.toml in the data folder]")
@click.option(
    "--log-format", type=click.Choice(["text", "json"]), default="text", help="json also logs requests and changes."
)
@click.option("--metrics-port", type=click.IntRange(0, 65535), metavar="N", help="Serve /metrics there, to anyone.")
def serve(
    data_dir: Path,
    host: str,
    port: int,
    mount_root: tuple[Path, ...],
    allow_endpoint: tuple[str, ...],
    config: Path | None,
    log_format: str,
    metrics_port: int | None,
) -> None:
    """Run a hub: the console, the API and the dashboards.

    The first start prints the admin's token and password, unless STEPSIGHT_HUB_ADMIN_TOKEN gives the token.
    The data is kept in the data folder, unless STEPSIGHT_HUB_DATABASE_URL names a PostgreSQL database.
    """
    _require_extra()
    from stepsight.hub.server import flags, main

    main.serve(flags.ServeOptions(data_dir, host, port, config, mount_root, allow_endpoint, log_format, metrics_port))


@click.command()
@DATA_DIR
@click.argument("target", type=LocalPath())
def backup(data_dir: Path, target: Path) -> None:
    """Copy a hub's data, even while it runs, into the new folder TARGET.

    To restore it, serve that folder, or `import` it into PostgreSQL.
    """
    _require_extra()
    from stepsight.hub.config import environment
    from stepsight.hub.db import backups

    backups.back_up(data_dir, target, environment.take_secrets())
    click.echo(f"Backed up to {target}. It holds the key to your buckets' credentials: keep it private.")


@click.command("import")
@click.argument("folder", type=LocalPath())
def import_folder(folder: Path) -> None:
    """Copy a stopped hub's data folder, or a backup, into PostgreSQL.

    STEPSIGHT_HUB_DATABASE_URL names the database, which must be empty. FOLDER is not changed.
    """
    _require_extra()
    from stepsight.hub.config import environment
    from stepsight.hub.db import backups

    name = backups.import_folder(folder, environment.take_secrets())
    click.echo(f"Copied {folder} into {name}. Serve it with the same key as before.")
