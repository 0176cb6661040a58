variables: {flag: --version}
stages:
  version: "{flag}"
