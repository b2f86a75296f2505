site_name: skewless
site_dir: build/manual
strict: true
use_directory_urls: false  # so that it opens from a folder too
hooks: [scripts/manual_pages.py]

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - Guides:
      - In a notebook: notebooks.md
      - From tf.Transform or TFX: from-tft.md
      - PyTorch, JAX and trees: frameworks.md
      - On a cluster: cluster.md
      - A daily job: daily.md
      - Running a server: operations.md
      - Changelog: changelog.md
  - The job:
      - Job file: job-file.md
      - Ops: ops.md
      - Derived features: features.md
      - History: history.md
      - Your own preprocessing_fn: preprocessing-fn.md
      - Plug-ins: plugins.md
  - The data:
      - Sources: sources.md
      - Tables: tables.md
      - Images: images.md
      - BigQuery: bigquery.md
  - The output:
      - The report: report.md
      - Warnings: warnings.md
      - Training: training.md
      - Serving: serving.md
      - One ONNX file: onnx.md
      - New data: new-data.md
      - Raw data in what you share: privacy.md
      - Output format: output-format.md
  - At scale:
      - Runners: runners.md
      - Large jobs: scale.md
      - In your Beam pipeline: beam.md
      - Performance: performance.md
      - Limits: limits.md
  - Python reference: python.md
  - The project:
      - Contributing: contributing.md
      - Architecture: architecture.md
not_in_nav: /source/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/linked]
          options:
            heading_level: 3
            docstring_section_style: list
            members_order: source
            filters: ["!^_"]
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            line_length: 90
