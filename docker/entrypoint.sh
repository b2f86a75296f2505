#!/bin/sh
# A runner passes Beam's boot flags. Anything else is `dask ...` or a skewless command.
boot=/opt/apache/beam/boot
case "$*" in
  --worker_pool*)
    [ -x "$boot" ] && set -- "$boot" "$@" ||
      set -- python -m apache_beam.runners.worker.worker_pool_main --service_port=50000
    ;;
  # It stays root, as Dataflow has it write to a mounted folder that root owns.
  --*_endpoint*) exec "$boot" "$@" ;;
  "dask "*) ;;
  *) set -- skewless "$@" ;;
esac
[ "$(id -u)" = 0 ] || exec "$@"
export HOME=/home/skewless
exec setpriv --reuid=skewless --regid=skewless --init-groups --no-new-privs "$@"
