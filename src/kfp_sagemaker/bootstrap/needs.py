"""The sets of locked libraries from which an operation declares what its pod installs.

tests/bootstrap/test_libraries.py holds each operation's choice to what it imports.
"""

# The SageMaker SDK, only for the files that list AWS's images.
IMAGE_TABLES = ("sagemaker-core",)
JOBS = (*IMAGE_TABLES, "google-re2")
SCRIPTS = (*JOBS, "packaging")
REPORTS = ("jinja2", "markupsafe")
STRATEGIES = (
    *("cmaes", "numpy", "scipy", "optuna", "colorlog", "tqdm"),
    *("scikit-learn", "cloudpickle", "joblib", "narwhals", "threadpoolctl"),
)
