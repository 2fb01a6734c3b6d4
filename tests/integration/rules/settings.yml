tools:
  delayed:
    resubmit:
      more_memory: {delay: 20 * (attempt == 1)}
