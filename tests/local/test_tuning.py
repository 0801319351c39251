import re
import statistics

import pytest

from support.local import refused, serving, training_request, unique, until

KIND = "HyperParameterTuningJob"
X = {"ContinuousParameterRanges": [{"Name": "x", "MinValue": "0", "MaxValue": "1"}]}
PRINT_X = "print('loss=' + hp['x'])"


def choices(*values):
    return {"CategoricalParameterRanges": [{"Name": "x", "Values": list(map(str, values))}]}


def definition(code):
    job = training_request(code, algorithm={"MetricDefinitions": [{"Name": "loss", "Regex": r"loss=(\S+)"}]})
    del job["TrainingJobName"]
    job["StaticHyperParameters"] = job.pop("HyperParameters")
    return job


def start(cloud, code=PRINT_X, ranges=X, trials=4, parallel=2, request=None, **config):
    name = unique("tune")
    limits = {"MaxParallelTrainingJobs": parallel, **({"MaxNumberOfTrainingJobs": trials} if trials else {})}
    cloud.sagemaker.create_hyper_parameter_tuning_job(
        HyperParameterTuningJobName=name,
        HyperParameterTuningJobConfig={
            "Strategy": "Random",
            "HyperParameterTuningJobObjective": {"Type": "Minimize", "MetricName": "loss"},
            "ResourceLimits": limits,
            "ParameterRanges": ranges,
            "RandomSeed": 1,
            **config,
        },
        TrainingJobDefinition=definition(code),
        **(request or {}),
    )
    return name


def trials_of(cloud, name, **filters):
    pages = cloud.sagemaker.get_paginator("list_training_jobs_for_hyper_parameter_tuning_job")
    return list(pages.paginate(HyperParameterTuningJobName=name, **filters).search("TrainingJobSummaries"))


def tune(cloud, *arguments, **options):
    name = start(cloud, *arguments, **options)
    return cloud.settled(name, KIND), trials_of(cloud, name)


def xs(trials):
    return [float(trial["TunedHyperParameters"]["x"]) for trial in trials]


def value(trial):
    return trial["FinalHyperParameterTuningJobObjectiveMetric"]["Value"]


def test_a_grid_tries_each_value_and_judges_by_the_last_report(cloud):
    code = "x = int(hp['x']); print(f'loss={-x}'); x == 4 and sys.exit(1); print(f'loss={x}')"
    job, trials = tune(cloud, code, choices(3, 1, 4, 2), trials=None, Strategy="Grid")
    name = job[f"{KIND}Name"]

    assert job[f"{KIND}Status"] == "Completed"
    assert xs(trials) == [3, 1, 4, 2]
    assert re.fullmatch(rf"{name}-001-[0-9a-f]{{8}}", trials[0]["TrainingJobName"])
    assert job["BestTrainingJob"] == trials[1]
    assert job["ObjectiveStatusCounters"] == {"Succeeded": 3, "Pending": 0, "Failed": 1}
    assert {k: n for k, n in job["TrainingJobStatusCounters"].items() if n} == {
        "Completed": 3,
        "NonRetryableError": 1,
    }
    assert xs(trials_of(cloud, name, SortBy="FinalObjectiveMetricValue", MaxResults=2)) == [1, 2, 3]
    assert xs(trials_of(cloud, name, StatusEquals="Failed")) == [4]
    best = cloud.describe("TrainingJob", trials[1]["TrainingJobName"])
    assert best["HyperParameters"] == {"code": code, "x": "1", "_tuning_objective_metric": "loss"}
    assert [metric["MetricName"] for metric in best["FinalMetricDataList"]] == ["loss", "ObjectiveMetric"]
    assert best["TuningJobArn"] == job[f"{KIND}Arn"]


@pytest.mark.slow
def test_bayesian_search_closes_in_on_the_optimum(cloud):
    code = "print('loss=%f' % abs(float(hp['x']) - 0.3))"
    _, trials = tune(cloud, code, trials=20, parallel=1, Strategy="Bayesian")
    # Random points do this once in 100,000 searches.
    assert sum(value(trial) < 0.02 for trial in trials) >= 7


@pytest.mark.slow
def test_scaling_types_and_the_seed(cloud):
    ranges = {
        "ContinuousParameterRanges": [
            {"Name": "x", "MinValue": "1e-12", "MaxValue": "1", "ScalingType": "Auto"},
            {"Name": "m", "MinValue": "0", "MaxValue": "0.999999999999", "ScalingType": "ReverseLogarithmic"},
        ],
        "IntegerParameterRanges": [{"Name": "n", "MinValue": "1", "MaxValue": "3", "ScalingType": "Linear"}],
    }
    first, second = (
        [t["TunedHyperParameters"] for t in tune(cloud, ranges=ranges, trials=7)[1]] for _ in "12"
    )
    assert first == second
    assert statistics.median(float(values["x"]) for values in first) < 0.01
    assert statistics.median(float(values["m"]) for values in first) > 0.99
    assert {values["n"] for values in first} <= {"1", "2", "3"}


def test_the_median_rule_stops_a_bad_trial_which_keeps_its_value(cloud):
    code = f"{PRINT_X}; hp['x'] == '9' and time.sleep(600)"
    options = {"Strategy": "Grid", "TrainingJobEarlyStoppingType": "Auto"}
    _, trials = tune(cloud, code, choices(3, 2, 1, 9), parallel=1, **options)
    assert [trial["TrainingJobStatus"] for trial in trials] == ["Completed"] * 3 + ["Stopped"]
    assert value(trials[-1]) == 9


def test_hyperband_stops_every_trial_that_passes_the_largest_resource(cloud):
    resources = {"HyperbandStrategyConfig": {"MinResource": 1, "MaxResource": 3}}
    code = f"[{PRINT_X} for _ in range(4)]; time.sleep(600)"
    job, _ = tune(cloud, code, Strategy="Hyperband", StrategyConfig=resources)
    assert (job[f"{KIND}Status"], job["TrainingJobStatusCounters"]["Stopped"]) == ("Completed", 4)


@pytest.mark.parametrize(
    ("criteria", "count"),
    [
        ({"TargetObjectiveMetricValue": 1.0}, 1),
        ({"BestObjectiveNotImproving": {"MaxNumberOfTrainingJobsNotImproving": 3}}, 4),
        ({"ConvergenceDetected": {"CompleteOnConvergence": "Enabled"}}, 11),
    ],
)
def test_completion_criteria(cloud, criteria, count):
    job, trials = tune(cloud, "print('loss=1')", trials=50, parallel=1, TuningJobCompletionCriteria=criteria)
    assert (job[f"{KIND}Status"], len(trials)) == ("Completed", count)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("1/0", "No training job succeeded after 5 attempts.*ZeroDivision"),
        ("pass", "No objective metrics found.*"),
    ],
)
def test_a_job_without_any_success_fails_early(cloud, code, reason):
    job, trials = tune(cloud, code, trials=50, parallel=1)
    assert re.match(reason, job["FailureReason"])
    assert len(trials) == 5
    assert "BestTrainingJob" not in job


def test_three_trials_run_at_once_and_stop_with_their_job(cloud):
    name = start(cloud, "wait_for_stop()", trials=9, parallel=3)
    until(lambda: sum(bool(cloud.lines(trial["TrainingJobName"])) for trial in trials_of(cloud, name)) == 3)
    cloud.sagemaker.stop_hyper_parameter_tuning_job(HyperParameterTuningJobName=name)
    assert cloud.settled(name, KIND)[f"{KIND}Status"] == "Stopped"
    assert [trial["TrainingJobStatus"] for trial in trials_of(cloud, name)] == ["Stopped"] * 3


@pytest.mark.slow
def test_the_counters_of_an_interrupted_job_add_up(tmp_path):
    with serving(tmp_path) as cloud:
        name = start(
            cloud, f"{PRINT_X}; hp['x'] == '2' and wait_for_stop()", choices(1, 2), 2, 1, Strategy="Grid"
        )
        until(lambda: len(trials_of(cloud, name)) == 2)
    with serving(tmp_path) as cloud:
        job = cloud.describe(KIND, name)
    assert "interrupted" in job["FailureReason"]
    assert job["ObjectiveStatusCounters"] == {"Succeeded": 1, "Pending": 0, "Failed": 1}
    assert value(job["BestTrainingJob"]) == 1


def test_a_warm_start_avoids_the_parents_points_and_knows_the_overall_best(cloud):
    parent, _ = tune(cloud, ranges=choices(1, 2), trials=2, Strategy="Grid")
    parents = [{f"{KIND}Name": parent[f"{KIND}Name"]}]
    warm = {"WarmStartConfig": {f"Parent{KIND}s": parents, "WarmStartType": "IdenticalDataAndAlgorithm"}}
    child, trials = tune(cloud, ranges=choices(1, 2, 3, 4), trials=2, request=warm, Strategy="Bayesian")
    assert sorted(xs(trials)) == [3, 4]
    assert child["OverallBestTrainingJob"] == parent["BestTrainingJob"]
    with refused("ValidationException", "the type of x has changed"):
        start(cloud, request=warm)


def test_several_definitions_share_the_budget(cloud):
    name, goal = unique("tune"), {"Type": "Maximize", "MetricName": "loss"}
    cloud.sagemaker.create_hyper_parameter_tuning_job(
        HyperParameterTuningJobName=name,
        HyperParameterTuningJobConfig={
            "Strategy": "Random",
            "ResourceLimits": {"MaxNumberOfTrainingJobs": 4, "MaxParallelTrainingJobs": 2},
        },
        TrainingJobDefinitions=[
            {
                **definition(f"print('loss={n}')"),
                "DefinitionName": f"d{n}",
                "TuningObjective": goal,
                "HyperParameterRanges": X,
            }
            for n in (1, 2)
        ],
    )
    assert cloud.settled(name, KIND)["BestTrainingJob"]["TrainingJobDefinitionName"] == "d2"
    assert [trial["TrainingJobDefinitionName"] for trial in trials_of(cloud, name)] == ["d1", "d2"] * 2


def test_an_undefined_objective_is_refused(cloud):
    with refused("ValidationException", "A metric is required for this hyperparameter tuning job objective"):
        start(cloud, HyperParameterTuningJobObjective={"Type": "Minimize", "MetricName": "lost"})
