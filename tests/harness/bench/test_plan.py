"""Which workloads `cumulant bench` times."""

import pytest

from cumulant.harness.bench.plan import plan_benchmarks


@pytest.fixture
def get_workloads(framework):
    def plan_workloads(**options):
        (plan,) = plan_benchmarks(frameworks=[framework], operations=["softmax"], **options)
        return plan.workloads

    return plan_workloads


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax", "tensorflow", "mxnet"])
class TestDefaultTasks:
    @pytest.mark.parametrize(
        ("options", "size"),
        [
            ({}, 10**6),
            ({"profile": "quick"}, 10**4),
            ({"profile": "report"}, 10**6),
            ({"sizes": ["1e3,1e5"]}, 10**5),
        ],
    )
    def test_every_framework_times_the_value_at_one_shared_size(self, get_workloads, options, size):
        assert max(row.size for row in get_workloads(**options) if row.order == 0) == size

    def test_report_profile_times_the_value_of_every_subject(self, get_workloads):
        values = {row.subject for row in get_workloads(profile="report") if row.order == 0}
        assert values == {row.subject for row in get_workloads(profile="full")}

    def test_a_chosen_task_is_the_only_one(self, get_workloads):
        assert {workload.order for workload in get_workloads(tasks=["gradient"])} == {1}
