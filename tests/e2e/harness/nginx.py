# SPDX-License-Identifier: MIT
"""A real nginx in a namespace, with no file outside the test's folder."""

DEFAULT_SERVER = 'server { listen 80; listen [::]:80; location / { return 200 "hello\\n"; } }'

CONFIG = """
{main}
daemon off;
{processes};
pid nginx.pid;
error_log stderr notice;
events {{ worker_connections 1000; }}
http {{
    access_log access.log;
    client_body_temp_path body;
    fastcgi_temp_path fastcgi;
    proxy_temp_path proxy;
    scgi_temp_path scgi;
    uwsgi_temp_path uwsgi;
    {http}
}}
"""


def start_nginx(namespace, http=DEFAULT_SERVER, main="", folder=None, user=None, workers=0):
    """Returns the Process once it listens. `http` and `main` are text for those contexts."""
    folder = folder or namespace.lab.folder("nginx")
    processes = f"worker_processes {workers}" if workers else "master_process off"
    (folder / "nginx.conf").write_text(CONFIG.format(http=http, main=main, processes=processes))
    as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups",
               "--pdeathsig=KILL"] if user else []
    namespace.sysctl("ipv4/ip_unprivileged_port_start", 0)
    nginx = namespace.start(*as_user, "/usr/sbin/nginx", "-e", "stderr", "-p", folder,
                            "-c", "nginx.conf")
    nginx.wait_for((folder / "nginx.pid").exists, "it listened")
    return nginx
