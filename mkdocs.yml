# The site is the repository's own Markdown, so that links to samples work both there and as plain files.
site_name: kfp-sagemaker
docs_dir: .
site_dir: build/site
strict: true
use_directory_urls: false # It opens from disk.
# assets/ is the theme's.
exclude_docs: |
  /*
  !/README.md
  !/CONTRIBUTING.md
  !/assets/
  !/components/
  !/containers/
  !/docs/
  !/pipelines/
  !/tests/
  /tests/*
  !/tests/account/
  __pycache__/
not_in_nav: /containers/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins: [search, same-dir]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true}}]
theme:
  name: material
  font: false # Nothing is fetched from elsewhere.
  features: [content.code.copy, navigation.footer, toc.integrate]
extra_css: [docs/site.css]

nav:
  - Home: README.md
  - Tutorial: docs/tutorial.md
  - Recipes:
      - Train:
          - docs/recipes/own-scripts.md
          - docs/recipes/own-image.md
          - docs/recipes/xgboost.md
          - docs/recipes/hugging-face.md
          - docs/recipes/spot-training.md
          - docs/recipes/metrics.md
          - docs/recipes/time-to-train.md
      - Tune:
          - docs/recipes/managed-tuning.md
          - docs/recipes/search.md
          - docs/recipes/continue-a-search.md
          - docs/recipes/population-based-training.md
          - docs/recipes/import-a-study.md
          - docs/recipes/architecture-search.md
      - Serve:
          - docs/recipes/endpoints.md
          - docs/recipes/nightly-retrain.md
          - docs/recipes/drift.md
      - Write pipelines:
          - docs/recipes/loops.md
          - docs/recipes/own-components.md
          - docs/recipes/yaml-components.md
          - docs/recipes/clean-up.md
          - docs/recipes/rerun.md
          - docs/recipes/faults.md
      - Set up a team:
          - docs/recipes/team-defaults.md
          - docs/recipes/images.md
          - docs/recipes/cluster.md
          - docs/recipes/aws.md
          - docs/recipes/secrets.md
          - docs/recipes/migration.md
      - docs/samples.md
  - Concepts:
      - docs/concepts/retries.md
      - docs/concepts/values.md
      - docs/concepts/environments.md
      - docs/glossary.md
  - docs/troubleshooting.md
  - Components:
      - All components: components/README.md
      - train: components/train/README.md
      - hyperparameter_tuning: components/hyperparameter_tuning/README.md
      - model: components/model/README.md
      - deploy: components/deploy/README.md
      - invoke: components/invoke/README.md
      - gate: components/gate/README.md
      - delete_endpoint: components/delete_endpoint/README.md
      - batch_transform: components/batch_transform/README.md
      - process: components/process/README.md
      - submit: components/submit/README.md
      - stop_jobs: components/stop_jobs/README.md
      - search: components/search/README.md
      - architecture_search: components/architecture_search/README.md
      - benchmark: components/benchmark/README.md
      - download: components/download/README.md
      - register_model: components/register_model/README.md
      - get_model: components/get_model/README.md
      - set_approval: components/set_approval/README.md
      - check_drift: components/check_drift/README.md
  - Reference:
      - docs/reference/README.md
      - docs/reference/inputs.md
      - docs/reference/commands.md
      - docs/reference/defaults.md
      - docs/reference/checks.md
      - docs/reference/lint.md
      - docs/reference/permissions.md
      - docs/reference/jobs.md
      - docs/reference/code.md
      - docs/reference/metrics.md
      - docs/reference/mlperf.md
      - docs/reference/reports.md
      - docs/reference/studies.md
      - docs/reference/imported-studies.md
      - docs/reference/envelopenet.md
      - docs/reference/endpoints.md
      - docs/reference/registry.md
      - docs/reference/drift.md
      - docs/reference/local-service.md
      - docs/reference/local-frameworks.md
      - docs/reference/local-differences.md
      - docs/reference/local-faults.md
  - docs/status.md
  - docs/benchmarks.md
  - Development:
      - docs/architecture.md
      - CONTRIBUTING.md
      - docs/cluster-suite.md
