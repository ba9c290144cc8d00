site_name: jaxreject
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_toc_entry: false
            show_source: false
            merge_init_into_class: true
            docstring_section_style: list
            separate_signature: true
nav:
  - index.md
  - install.md
  - Losses:
      - losses.md
      - rejection.md
      - actions.md
      - migrating.md
      - metrics.md
      - verify.md
      - theory.md
  - Training:
      - training.md
      - extending.md
      - multilabel.md
      - models.md
      - resume.md
      - hosts.md
      - run-folder.md
  - Data:
      - data.md
      - tables.md
      - images.md
  - Trained models:
      - predict.md
      - calibrate.md
      - goals.md
      - scikit-learn.md
  - Evidence:
      - results.md
      - papers.md
      - experiments.md
      - vqa.md
      - benchmarks.md
  - development.md
  - Reference:
      - losses: api/losses.md
      - links: api/links.md
      - weights: api/weights.md
      - decisions: api/decisions.md
      - metrics: api/metrics.md
      - verify: api/verify.md
      - posthoc: api/posthoc.md
      - methods: api/methods.md
      - models: api/models.md
      - costs: api/costs.md
      - data: api/data.md
      - training: api/training.md
      - reports: api/reports.md
      - workflows: api/workflows.md
      - estimators: api/estimators.md
