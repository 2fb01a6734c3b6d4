"""Dynamic environments that hand a job on to other dynamic ones."""


def to_tpv(app):
    return app.job_config.get_destination("tpv_dispatcher")
