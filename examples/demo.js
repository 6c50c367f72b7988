// Takes one plain server through a rollout without and with the preload, then crashes the orders service.
// Run it with `npm run demo`.
import { mkdtempSync, rmSync } from 'node:fs'
import { constants, tmpdir } from 'node:os'
import { join } from 'node:path'
import { fileURLToPath } from 'node:url'
import { runDrill } from '../build/drill/drill.js'
import { describeConditions, failureCounts } from '../build/drill/reports/wording.js'
import { Screen } from '../build/terminal/screen.js'

const SERVER = 'examples/plain-server.js'
const KILLS = 10
const TABLES = ['orders', 'mails']
const LOAD = {
  cwd: fileURLToPath(new URL('..', import.meta.url)),
  rate: 100,
  requests: [{ method: 'POST', path: '/orders' }],
  headers: [['Idempotency-Key', '{id}']],
  body: '{"reference":"{id}","item":"tea"}',
}

const folder = mkdtempSync(join(tmpdir(), 'lameduck-demo-'))
process.on('exit', () => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }))
// An exit takes the replicas and the folder with it, which death by a signal would not.
for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(name, () => process.exit(128 + constants.signals[name]))

// The replicas inherit the environment, and must not find a real database or broker in it.
delete process.env.DATABASE_URL
delete process.env.AMQP_URL
process.env.ORDERS_DB = join(folder, 'orders.db')

const screen = new Screen(process.stdout)
const say = (text, options) => console.log(screen.paragraph(text, options).join('\n'))
const printRow = (label, cells) => console.log(label.padEnd(28) + cells.map((cell) => `${cell}`.padStart(16)).join(''))

/** Runs one drill under a heading, and prints why it did not pass. */
async function act(heading, args, options) {
  say(heading, { style: 'bold' })
  const result = await runDrill({ ...LOAD, command: [process.execPath, ...args], ...options })
  say(describeConditions(result.setup), { style: 'dim' })
  const kinds = failureCounts(result).map(([label, count]) => `${label}: ${count}`)
  const { sent, failed } = result.requests
  say(`It lost ${failed} of ${sent} requests${kinds.length > 0 ? ` (${kinds.join(', ')})` : ''}.`)
  for (const { id, message } of result.findings.filter(({ severity }) => severity === 'error')) {
    say(id, { lead: '  ', style: 'red' })
    say(message, { lead: '    ' })
  }
  if (result.verdict === 'inconclusive') for (const reason of result.unproven) say(reason)
  console.log()
  return result
}

const plain = await act(`1. A plain server goes through a rollout: node ${SERVER}`, [SERVER])

const preloaded = ['--import', 'lameduck/register', SERVER]
const rollout = await act(`2. The same file, with one flag: node ${preloaded.join(' ')}`, preloaded)
const counts = (name) => [plain.requests[name], rollout.requests[name]]
printRow('', ['as it is', 'with lameduck'])
printRow('Requests sent', counts('sent'))
printRow('Requests lost', counts('failed'))
console.log()

const crash = await act(
  `3. A service on the store gets SIGKILL ${KILLS} times, and its clients retry`,
  ['examples/orders/server.js'],
  {
    kills: KILLS,
    // Each order waits for SQLite's write to the disk, and a slow disk must keep up.
    rate: 25,
    effects: TABLES.map((table) => `node examples/orders/effects.js ${table}`),
  },
)
const { acknowledged, commands } = crash.timeline.effects
const effects = (name) => commands.map((command) => command[name].count)
printRow('', TABLES)
printRow('Acknowledged', [acknowledged, acknowledged])
printRow('Missing', effects('lost'))
printRow('Present twice', effects('duplicated'))
console.log()

const claims = [
  ['The plain server lost requests in a rollout', plain.verdict === 'fail' && plain.requests.failed > 0],
  ['With the flag it lost none', rollout.verdict === 'pass' && rollout.requests.failed === 0],
  [
    `After ${crash.crashes.length} crashes, each of ${acknowledged} orders and its mail exists exactly once`,
    crash.verdict === 'pass' && acknowledged > 0,
  ],
]
for (const [claim, holds] of claims)
  say(`${holds ? 'Shown' : 'NOT SHOWN'}: ${claim}.`, { style: holds ? 'green' : 'red' })
say(
  '\nThe last service is in examples/orders. To drill your own:\n  node dist/cli/main.js drill -- node --import lameduck/register server.js',
)

process.exitCode = claims.every(([, holds]) => holds) ? 0 : 1
