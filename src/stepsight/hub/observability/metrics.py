"""This replica's Prometheus metrics. No label contains text that a client could choose."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

BUCKETS = (0.005, 0.025, 0.1, 0.5, 2.5, 10, 60)

registry = CollectorRegistry()
ProcessCollector(registry=registry)

requests = Counter(
    "stepsight_hub_requests_total", "Requests answered", ("route", "method", "status"), registry=registry
)
request_seconds = Histogram(
    "stepsight_hub_request_seconds", "Time to answer a request", ("route",), buckets=BUCKETS, registry=registry
)
events = Counter(
    "stepsight_hub_events_total", "Entries made in the audit log", ("action", "outcome"), registry=registry
)
leader = Gauge("stepsight_hub_leader", "1 while this replica is the one that reconciles", registry=registry)
reconcile_seconds = Histogram(
    "stepsight_hub_reconcile_seconds", "Time of a pass over all instances", buckets=BUCKETS, registry=registry
)
reconcile_failures = Counter("stepsight_hub_reconcile_failures_total", "Passes that failed", registry=registry)
