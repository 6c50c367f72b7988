import { chmodSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { freePort } from '../ports.js'
import { launchServer } from './launch.js'
import { unprivileged } from './postgres.js'

/** Starts `program` in transaction mode, in front of every database of the server at `url`. */
export async function startPgBouncer(program, url) {
  const folder = mkdtempSync(join(tmpdir(), 'lameduck-pgbouncer-'))
  chmodSync(folder, 0o755)
  const port = await freePort()
  writeFileSync(join(folder, 'users.txt'), '"postgres" ""\n')
  writeFileSync(
    join(folder, 'pgbouncer.ini'),
    `[databases]
* = host=127.0.0.1 port=${new URL(url).port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = trust
auth_file = users.txt
pool_mode = transaction
max_client_conn = 300
server_idle_timeout = 2
; Each transaction gets another connection, so that anything kept in a session is missed.
server_round_robin = 1
`,
  )
  const server = await launchServer(program, ['pgbouncer.ini'], { ...unprivileged(), cwd: folder, ready: /process up/ })
  return {
    port,
    async stop() {
      await server.stop()
      rmSync(folder, { recursive: true, force: true })
    },
  }
}
