// The service's failures and notes, in words for a person at a page.

const TITLES = {
  access_denied: "Access is not allowed",
  admin_only: "That takes the admin token",
  already_exists: "It exists already",
  busy: "The service is busy",
  client_timeout: "The reply was not collected in time",
  corrupt_checkpoint: "This checkpoint is damaged",
  failed_precondition: "That cannot be done here",
  file_changed: "This file changed",
  host_not_allowed: "The service does not answer to this name",
  incomplete: "Not everything was examined",
  internal_error: "Something went wrong in the service",
  invalid_argument: "That cannot be used as it is",
  invalid_slice: "That slice does not work",
  is_a_folder: "This is a folder",
  limit_exceeded: "This is more than the service allows",
  method_not_allowed: "The page and the service do not match",
  not_a_folder: "This is not a folder",
  not_acceptable: "The values cannot be sent in that form",
  not_found: "Something is missing",
  out_of_range: "The file is cut short",
  storage_error: "The storage could not be read",
  storage_timeout: "The storage did not answer in time",
  unauthorized: "This service needs a token",
  unknown_format: "This does not open as a checkpoint",
  unknown_route: "The page and the service do not match",
  unknown_scheme: "There is no such mount",
  unknown_variable: "There is no such variable",
  unsupported_feature: "ckptlens cannot read this",
};

const RELOAD = "Reload the page. If that does not help, a proxy may be sending requests astray.";

// For these, all that the service says is meant for programs.
const DETAILS = {
  method_not_allowed: RELOAD,
  unauthorized: "Ask whoever runs it for the token, and try again.",
  unknown_route: RELOAD,
};

// Advice that names flags, query parameters or settings, and what to do here in its place.
const ADVICE = [
  [/(?<=\. )--view model\b/, "The model view"],
  [/(?<= )--view model\b/, "the model view"],
  [/With --base,/, "Given its base,"],
  [/ Give the base with --base\./, ""],
  [/--allow-masks accepts that\./, "Masks can be allowed."],
  [/`ckptlens scan`/g, "Scan"],
  [/`ckptlens audit`/g, "Audit"],
  [/ `ckptlens hash URI --out FILE` writes one\./, ""],
  [/--(in|ex)clude /g, "$1clude "],
  [/(?<=: )--strip-prefix /, "stripping "],
  [/--strip-prefix /g, "and "],
  [/, past the limit \w+ = ([\d,]+)\./, ", and the limit is $1."],
  [/If you trust the input, .*? config file\./, "Whoever runs the service can raise it."],
  [/Or ask for a part with slice=.*format=npy\./, "Choose a slice, or download it as npy."],
  [/ Another attempt is due .* max_retry_wait = \S+ s\./, " Try again later."],
  [
    /(?:The mount's option|The setting|Name a private authority|Connect once with ssh|Check the options|Install the \w+ extra).*$/,
    "Whoever runs the service can change that.",
  ],
];

export function inPageWords(text) {
  return ADVICE.reduce((said, [advice, ours]) => said.replace(advice, ours), text);
}

/** A problem document, thrown. Its own `title` is only the name of an HTTP status. */
export class Problem extends Error {
  constructor({ title, detail, code, status, request_id }) {
    super(DETAILS[code] ?? inPageWords(detail));
    this.title = code ? TITLES[code] : title;
    Object.assign(this, { code, status, requestId: request_id });
  }
}
