name: crossrig
on: [push, pull_request]
jobs:
  crossrig:
    runs-on: ubuntu-24.04
    container: $image # Debian 12, whose mirrors have packages for the other CPUs.
    timeout-minutes: 60
    env:
      CROSSRIG: $${{ vars.CROSSRIG }}
    steps:
      - run: apt-get update && apt-get install -y $packages
      - uses: actions/checkout@v4
      - run: $install
      - run: $test
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: crossrig
          path: report.html
