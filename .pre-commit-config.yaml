# The hooks use .venv, so they have the lock's versions. `make setup` makes it.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: .venv/bin/ruff check --fix --force-exclude
        language: system
        types: [python]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: .venv/bin/ruff format --force-exclude
        language: system
        types_or: [python, markdown]
        require_serial: true
      - id: settings
        name: docs/settings.md is current
        entry: .venv/bin/python docs/list_settings.py
        language: system
        files: (/spec/.*|settings|recipe)\.(py|md)$
        pass_filenames: false
      - id: links
        name: the manual's links resolve
        entry: .venv/bin/pytest --quiet tests/manual
        language: system
        types: [markdown]
        pass_filenames: false
