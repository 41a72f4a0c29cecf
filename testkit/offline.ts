/** Keeps cloud clients from probing metadata addresses and public endpoints. For the demo, tests and benchmarks. */
export const OFFLINE_ENVIRONMENT = {
  METADATA_SERVER_DETECTION: "none",
  AWS_EC2_METADATA_DISABLED: "true",
  CHECKPOINT_DISABLE: "1",
  AWS_ACCESS_KEY_ID: "stand-in",
  AWS_SECRET_ACCESS_KEY: "stand-in",
  AWS_SESSION_TOKEN: "",
  AWS_PROFILE: "",
  AWS_CONFIG_FILE: "/dev/null",
  AWS_SHARED_CREDENTIALS_FILE: "/dev/null",
  AWS_IGNORE_CONFIGURED_ENDPOINT_URLS: "false",
  // The discard port on loopback: nothing answers until a stand-in's address takes its place.
  AWS_ENDPOINT_URL: "http://127.0.0.1:9",
  AWS_ENDPOINT_URL_EC2: "",
  AWS_ENDPOINT_URL_STS: "",
};
