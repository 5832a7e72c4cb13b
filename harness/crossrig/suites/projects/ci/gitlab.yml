crossrig:
  stage: $stage
  needs: []
  image: $image
  timeout: 60m
  before_script:
    - apt-get update && apt-get install -y $packages
    - $install
  script:
    - $test
  artifacts:
    when: always
    paths: [report.html]
    reports:
      junit: report.xml
