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
  !/CHANGELOG.md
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
  /docs/nav_hook.py
not_in_nav: /containers/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins: [search, same-dir]
hooks: [docs/nav_hook.py]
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
          - docs/recipes/capacity.md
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
          - docs/recipes/language-models.md
          - docs/recipes/many-models.md
          - docs/recipes/release.md
          - docs/recipes/nightly-retrain.md
          - docs/recipes/evaluate.md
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
  - Reference:
      - docs/reference/README.md
      - docs/reference/inputs.md
      - docs/reference/commands.md
      - docs/reference/cluster-runs.md
      - docs/reference/defaults.md
      - docs/reference/checks.md
      - docs/reference/lint.md
      - docs/reference/permissions.md
      - docs/reference/jobs.md
      - docs/reference/code.md
      - docs/reference/metrics.md
      - docs/reference/best-trial.md
      - docs/reference/mlperf.md
      - docs/reference/reports.md
      - docs/reference/kfp-ui.md
      - docs/reference/studies.md
      - docs/reference/imported-studies.md
      - docs/reference/envelopenet.md
      - docs/reference/models.md
      - docs/reference/endpoints.md
      - docs/reference/inference-components.md
      - docs/reference/invoking.md
      - docs/reference/releases.md
      - docs/reference/registry.md
      - docs/reference/drift.md
      - docs/reference/local-runs.md
      - docs/reference/local-service.md
      - docs/reference/local-hosting.md
      - docs/reference/local-frameworks.md
      - docs/reference/local-language-models.md
      - docs/reference/local-differences.md
      - docs/reference/local-faults.md
  - CHANGELOG.md
  - docs/status.md
  - docs/benchmarks.md
  - Development:
      - docs/architecture.md
      - CONTRIBUTING.md
      - docs/cluster-suite.md
