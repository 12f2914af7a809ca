site_name: feddet
site_description: Train one object detector across sites that cannot share their images.
use_directory_urls: false # so that site/index.html also works as a file

theme:
  name: material
  font: false # the default is fetched from Google
  features: [content.code.copy, navigation.sections, navigation.footer]
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            filters: ["!^_", "!^model_config$", "!^stub$"]

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - How to:
      - running.md
      - sites.md
      - self-labelling.md
      - gpus.md
      - deployment.md
      - sweeps.md
      - reports.md
      - using-the-model.md
      - export.md
  - Reference:
      - configuration.md
      - combinations.md
      - data.md
      - images.md
      - detectors.md
      - scoring.md
      - faults.md
      - monitoring.md
      - files.md
      - api.md
      - python.md
  - Explanation:
      - methods.md
      - compression.md
      - security.md
      - privacy.md
      - defence.md
      - architecture.md
      - experiments.md
      - performance.md
