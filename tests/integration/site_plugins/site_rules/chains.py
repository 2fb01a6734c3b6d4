"""Dynamic environments that hand a job on to other dynamic ones."""


def to_tpv(app):
    return app.job_config.get_destination("tpv_dispatcher")


def to_environment_named_as_the_tool(app, tool_id):
    """Lets one server run many TPV configs whose rules all name `tpv_dispatcher`."""
    return app.job_config.get_destination(f"for_{tool_id}")
