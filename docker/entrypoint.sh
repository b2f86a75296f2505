#!/bin/sh
# A runner passes Beam's boot flags; anything else is a skewless command.
boot=/opt/apache/beam/boot
case " $* " in
  " --worker_pool "*)
    [ -x "$boot" ] || exec python -m apache_beam.runners.worker.worker_pool_main --service_port=50000
    exec "$boot" "$@"
    ;;
  *" --control_endpoint"* | *" --provision_endpoint"*) exec "$boot" "$@" ;;
  *) exec skewless "$@" ;;
esac
