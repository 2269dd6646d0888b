"""Two replicas on PostgreSQL, whose dashboards are pods."""

from board.launching import eventually
from hub.cluster.hubs import ClusterHub, kubernetes_table
from hub.load import CONFIG, is_leader, kill_under_load
from hub.postgres import running_postgres


def test_the_leader_is_killed_under_load_and_a_pod_runs_and_is_billed_right_through(cluster, tmp_path):
    config = CONFIG + kubernetes_table(cluster.hub_config)
    with (
        running_postgres() as postgres,
        ClusterHub(tmp_path / "first", cluster, config) as first,
        ClusterHub(tmp_path / "second", cluster, config) as second,
    ):
        shared = {"STEPSIGHT_HUB_DATABASE_URL": postgres.new_database(), "STEPSIGHT_HUB_SECRET_KEY": "k" * 32}
        for hub in (first, second):
            hub.env |= shared
            hub.launch()
        first.await_start()
        second.await_start()
        eventually(lambda: is_leader(first) + is_leader(second), 1)
        other, leader = sorted((first, second), key=is_leader)
        killed_at, expired_at = kill_under_load(leader, other)
        with other.database() as sql:
            [(since, until)] = sql("SELECT since, until FROM usage WHERE instance = 'paid'")
            assert since < killed_at < expired_at < until
            eventually(lambda: sql("SELECT id FROM instances"), [], 60)
