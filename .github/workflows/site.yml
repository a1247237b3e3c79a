name: Publish the site

# In a fork, first choose Settings > Pages > Source: GitHub Actions.
on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: pages
  cancel-in-progress: false

jobs:
  build:
    if: github.event_name == 'workflow_dispatch' || github.event.repository.has_pages
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Point the site's buttons and commands at this repository
        run: |
          address="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY"
          python3 run.py build --repository "$address"
          if ! git diff --quiet; then
            echo "::warning::Colab opens the committed notebooks, which do not install from here." \
              "Run 'halfmeasures build --repository $address', and commit."
          fi
      - run: python3 run.py site --out site
      - uses: actions/upload-pages-artifact@v3
        with:
          path: site

  publish:
    needs: build
    runs-on: ubuntu-latest
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - id: deploy
        uses: actions/deploy-pages@v4
