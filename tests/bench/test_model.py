"""The split of a cluster's time, and the cost model."""

import pytest

from mgreduce.bench import model, plots, scaling, tables
from mgreduce.bench.options import GIB, BenchOptions
from tests.bench.samples import run_of, scaling_rows


def text(device, rows):
    return repr(tables.blocks(run_of(device, scaling=rows), "scaling"))


def test_the_split():
    def task(name, worker, *spans):
        startstops = [{"start": start, "stop": stop} for start, stop in spans]
        return {"key": (f"{name}-0123456789abcdef0123456789abcdef", 0), "worker": worker} | {
            "startstops": startstops
        }

    tasks = [
        task("mgreduce-batch", "a", (10, 13)),
        task("mgreduce-batch", "a", (11, 14)),  # on another thread
        task("mgreduce-batch", "b", (500, 503)),  # by another clock
        task("mgreduce-gather", "a", (15, 16), (16, 18)),
        task("theirs", "a", (0, 100)),
    ]
    assert scaling.split(9, tasks) == {"scheduling": 2, "kernel": 4, "merge": 3}


@pytest.mark.parametrize("devices", [1, 4])
def test_known_costs_are_found_and_predict(devices):
    fitted = model.fit(scaling_rows(devices))
    assert list(fitted.costs["scheduling"].values()) == pytest.approx([5, 0.001, 0.25])
    assert max(fitted.left_out_errors) < 1e-9
    workload = model.Workload(1024 * GIB, GIB)
    assert fitted.predict(workload.on(8)) == pytest.approx(
        {"scheduling": 5 + 1.024 + 2, "kernel": 128 * 2, "merge": 1}
    )
    # 6.024 + n / 4 passes 2048 / n + 1 there, and their sum is least at the root of 8192.
    assert model.scheduler_limit(fitted, workload) == 82
    assert model.fastest(fitted, workload) == 91


def test_no_cost_is_negative_and_a_poor_fit_is_reported():
    rows = scaling_rows(4)
    for number, row in enumerate(rows):
        extra = (40 + number) / row["workers"]  # Unequal, so that every point matters.
        row["scheduling"] += extra
        row["ours"] += extra
    fitted = model.fit(rows)
    assert fitted.costs["scheduling"]["a worker"] == 0
    assert sum(fitted.left_out_errors) > 1.01 * sum(fitted.errors)
    assert max(fitted.left_out_errors) >= max(fitted.errors) > 0.1
    assert f"{max(fitted.errors):.0%} at worst" in text("cuda", rows)


def test_a_stray_point_shows_as_an_error_and_moves_no_cost():
    rows = scaling_rows(1)
    stray = max(rows, key=lambda row: row["chunks"])
    stray["kernel"] += 3 * stray["ours"]
    stray["ours"] *= 4
    fitted = model.fit(rows)
    assert list(fitted.costs["kernel"].values()) == pytest.approx([2, 0])
    assert max(fitted.errors) == pytest.approx(0.75)


@pytest.mark.parametrize(("miss", "predicts"), [(0.29, True), (0.31, False)])
def test_a_fit_that_misses_a_point_left_out_predicts_nothing(miss, predicts):
    rows = scaling_rows(4)
    stray = rows[-2]
    stray["kernel"] += stray["ours"] * miss / (1 - miss)
    stray["ours"] /= 1 - miss
    assert max(model.fit(rows).left_out_errors) == pytest.approx(miss)
    assert ("Predicted" in text("cuda", rows)) == predicts
    assert ("nothing is predicted" in text("cuda", rows)) != predicts
    panels = plots._scaling(run_of("cuda"), rows).axes
    assert any("Predicted" in each.get_title() for each in panels) == predicts


def test_a_lone_batch_pays_for_no_merge():
    rows = scaling_rows(4)
    for row in rows:
        if row["workers"] == 1:
            row["ours"] -= row["merge"]
            row["merge"] = 0
    assert max(model.fit(rows).left_out_errors) < 1e-9


@pytest.mark.parametrize(
    ("gpus", "room", "each", "strong"),
    [(1, 32, 16, [1]), (2, 32, 16, [1, 2]), (32, 64, 16, [8, 16, 32]), (32, 8, 4, [16, 32])],
)
def test_the_data_is_sized_for_each_gpu(gpus, room, each, strong):
    size = scaling._default_bytes(BenchOptions("cuda"), gpus, room * GIB)
    assert size == gpus * each * GIB
    points = list(scaling._series(gpus, size, room * GIB, quick=False))
    assert [point.workers for series, point in points if series == "strong"] == strong
    assert all(point.bytes <= point.workers * room * GIB for _, point in points)


def test_one_worker_gives_no_model():
    rows = [row | {"workers": 1, "devices": 1} for row in scaling_rows(1)]
    assert "no cost model" in text("cuda", rows)


def test_predictions_say_what_they_are():
    assert "Predicted ms, by GPUs" in text("cuda", scaling_rows(4))
    on_cpus = text("cpu", scaling_rows(4))
    assert "Predicted ms, by CPU workers" in on_cpus
    assert "GPU" not in on_cpus.replace("They say nothing of GPUs", "")


def test_workers_that_share_a_gpu_are_not_scaling():
    assert "overhead only" not in text("cuda", scaling_rows(4))
    shared = text("cuda", scaling_rows(1))
    assert shared.count("strong, overhead only") == 2
    assert "the most measured was 1" in shared
