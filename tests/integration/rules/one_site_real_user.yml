tools:
  as_real_user:
    scheduling: {require: [judged]}
    params:
      # Root can read any file, so the job hides its stderr, and only this script brings it back.
      external_chown_script: sh -c 'chown "$1" "$0"; mv "$0/hidden" "$0"'/outputs/tool_stderr
