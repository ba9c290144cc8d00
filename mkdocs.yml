site_name: jaxreject
theme:
  name: material
  font: false # The theme's own would come from the network.
  palette: { primary: blue grey, accent: blue }
  features: [navigation.tabs, navigation.sections, navigation.footer, content.code.copy]
extra:
  generator: false
  polyfills: [assets/iframe-worker.js]
extra_css: [assets/site.css]
exclude_docs: tools/
hooks: [docs/tools/mathematics.py, docs/tools/notebooks.py]
watch: [colabs, jaxreject]
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
markdown_extensions:
  - attr_list
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.details
  - pymdownx.highlight: { pygments_lang_class: true }
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }
plugins:
  - search:
      separator: '[\s\-,:!=\[\]()"`/.]+'
  - offline
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_source: false
            merge_init_into_class: true
            docstring_section_style: list
            separate_signature: true
nav:
  - Start:
      - index.md
      - install.md
      - Tutorials: [] # docs/tools/notebooks.py lists the notebooks here.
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
  - Reference:
      - development.md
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
