# It also gets what the entry on_batch has.
tools:
  on_batch_form:
    rules:
      - if: user.email.startswith("by-request")
        params: {requests_memory: "{int(mem * 1024)}Mi"}
