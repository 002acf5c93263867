# `make docs` builds the manual into site/. Paths here are those of the repository: see the hook.
site_name: gpupca
site_description: Fast principal component analysis on CPUs and GPUs that checks its own accuracy
use_directory_urls: false # so that the pages open from disk

hooks:
  - docs/mkdocs_hook.py

theme:
  name: material
  font: false # web fonts would come from another host
  features:
    - content.code.copy
    - navigation.footer
    - navigation.tabs
    - navigation.sections

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - Home: README.md
  - Tutorial:
      - docs/tutorial/table-to-plot.md
      - docs/tutorial/smaller-index.md
  - Guides:
      - Prepare the data:
          - docs/preparing.md
          - docs/dataframes.md
          - docs/missing-values.md
          - docs/tensors.md
          - docs/fields.md
          - docs/groups.md
      - Read files and large data:
          - docs/tables.md
          - docs/files.md
          - docs/large-data.md
      - Understand the result:
          - docs/interpret.md
          - docs/outliers.md
          - docs/plots.md
          - docs/accuracy.md
      - Put it to work:
          - docs/migration.md
          - docs/single-cell.md
          - docs/embeddings.md
          - docs/refits.md
          - docs/deployment.md
          - docs/command-line.md
          - docs/gpu.md
  - Reference:
      - docs/reference/fit.md
      - docs/reference/model.md
      - docs/reference/results.md
      - docs/reference/files.md
      - docs/reference/errors.md
      - docs/reference/sklearn.md
      - docs/reference/scanpy.md
      - docs/reference/plot.md
      - docs/model-format.md
      - docs/performance.md
  - For maintainers:
      - CONTRIBUTING.md
      - docs/architecture.md
      - docs/mathematics.md
      - docs/kernels.md
      - docs/cuda.md
      - CHANGELOG.md
