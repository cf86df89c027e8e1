site_name: Glassformer
site_description: A transformer language model you can see through
use_directory_urls: false

theme:
  name: material
  font: false # so that the site asks nothing of other hosts
  features: [content.code.copy, navigation.sections, navigation.footer, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: white }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: black }

nav:
  - index.md
  - Learn: [explorer.md, site.md, course.md, tutorial.md]
  - Run a model: [commands.md, library.md, translation.md, server.md, training.md, models.md]
  - Look inside: [taps.md, lens.md, experiments.md, why.md, features.md]
  - Score text: [scoring.md, scoring-inside.md, across-training.md, tables.md]
  - How it works: [families.md, architecture.md, performance.md, tested.md]
  - Reference: [reference.md, reference-lens.md]

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: { warnings: false } # keywords of **options are in no signature
            docstring_section_style: list
            filters: public
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: false
            show_root_toc_entry: false
            show_source: false
