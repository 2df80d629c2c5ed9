site_name: tilemul
site_description: Block-sparse matrix products whose time falls with density
site_dir: build/manual
strict: true
# The pages then also open from a folder, without a server.
use_directory_urls: false
exclude_docs: "*.py"
hooks: [docs/hooks.py]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            filters: ["!^_", "^__call__$"]
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
            docstring_options: { warn_missing_types: false, returns_named_value: false, returns_multiple_items: false }

nav:
  - Home: index.md
  - Installing: install.md
  - Tutorials:
      - tutorial-compress.md
      - tutorial-long-prompt.md
      - tutorial-scipy.md
  - How to: how-to.md
  - Concepts: concepts.md
  - Models:
      - pytorch.md
      - pruning.md
      - serving.md
      - transformers.md
      - long-prompts.md
      - experts.md
  - Matrices:
      - python.md
      - scipy.md
      - int8.md
      - attention.md
      - files.md
      - gpu.md
      - distributed.md
      - planner.md
      - popsparse.md
  - Measurements:
      - models.md
      - speed.md
  - Reference:
      - reference.md
      - reference-torch.md
      - reference-distributed.md
      - command-line.md
      - cpp.md
  - The project:
      - CHANGELOG.md
      - architecture.md
      - CONTRIBUTING.md
