# The hook uses the project's own environment, so it agrees with `.ci/run`.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import-linter
        entry: make lint
        language: system
        types_or: [python, jupyter, toml]
        pass_filenames: false
