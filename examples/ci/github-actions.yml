# Save as .github/workflows/crossrig.yml. Set CROSSRIG to your copy of crossrig, as pip takes it
# (a path, or git+https://...), and SUBJECT to your code.
name: crossrig
on: [push, pull_request]
env:
  CROSSRIG: "."
  SUBJECT: examples/kernels/fixed.c
jobs:
  emulated:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - name: Install compilers and emulators
        run: |
          sudo apt-get update
          sudo apt-get install -y python3-venv qemu-user-static \
            gcc-powerpc64-linux-gnu gcc-powerpc-linux-gnu gcc-aarch64-linux-gnu gcc-arm-linux-gnueabihf
      - name: Install crossrig
        run: python3 -m venv .venv && .venv/bin/pip install "$CROSSRIG"
      - name: Check
        run: .venv/bin/crossrig check --subject "$SUBJECT" --html report.html --markdown "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: crossrig
          path: |
            report.html
            crossrig-findings/

  # Real devices, from a runner that can reach the lab and has its cross compilers. A token holder
  # can run any code on the devices, so this job is not for pull requests. Cancelling it frees them.
  lab:
    if: github.event_name == 'push' && vars.CROSSRIG_LAB != ''
    runs-on: self-hosted
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - name: Install crossrig
        run: python3 -m venv .venv && .venv/bin/pip install "$CROSSRIG"
      - name: Check
        env:
          CROSSRIG_LAB: ${{ vars.CROSSRIG_LAB }}
          CROSSRIG_HOLDER: ${{ github.repository }} run ${{ github.run_id }}
        run: .venv/bin/crossrig check --subject "$SUBJECT" --queue-timeout 900 --markdown "$GITHUB_STEP_SUMMARY"
