# Save as .gitlab-ci.yml. Set CROSSRIG to your copy of crossrig, as pip takes it (a path, or
# git+https://...), and SUBJECT to your code.
variables:
  CROSSRIG: "."
  SUBJECT: examples/kernels/fixed.c

emulated:
  image: debian:12
  timeout: 30m
  before_script:
    - apt-get update
    - apt-get install -y git python3-venv qemu-user-static gcc
      gcc-powerpc64-linux-gnu gcc-powerpc-linux-gnu gcc-aarch64-linux-gnu gcc-arm-linux-gnueabihf
    - python3 -m venv .venv && .venv/bin/pip install "$CROSSRIG"
  script:
    - .venv/bin/crossrig check --subject "$SUBJECT" --junit report.xml --html report.html
  artifacts:
    when: always
    paths: [report.html, crossrig-findings/]
    reports:
      junit: report.xml

# Real devices, from a runner that can reach the lab and has its cross compilers. A token holder can
# run any code on the devices, so make that runner a protected one. Cancelling the job frees them.
lab:
  tags: [device-lab]
  rules:
    - if: $CROSSRIG_LAB && $CI_COMMIT_REF_PROTECTED == "true"
  timeout: 60m
  variables:
    CROSSRIG_HOLDER: $CI_JOB_URL
  before_script:
    - python3 -m venv .venv && .venv/bin/pip install "$CROSSRIG"
  script:
    - .venv/bin/crossrig check --subject "$SUBJECT" --queue-timeout 900 --junit report.xml
  artifacts:
    when: always
    reports:
      junit: report.xml
