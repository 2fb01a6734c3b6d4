"""What is stored of jobs and handlers, and the advice from it. Nothing here writes to Galaxy's database."""
