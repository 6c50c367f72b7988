// Takes the same server through a rollout twice: as it is, and with lameduck. Run it with `npm run demo`.
import { constants } from 'node:os'
import { fileURLToPath } from 'node:url'
import { runDrill } from '../dist/drill/drill.js'
import { completePlan } from '../dist/drill/plan.js'
import { describePlan, describeStep } from '../dist/drill/reports/progress.js'
import { FAILURE_LABELS } from '../dist/drill/reports/terminal.js'
import { formatDuration } from '../dist/lifecycle/duration.js'

// An exit takes the replicas with it, which death by a signal would not.
for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(name, () => process.exit(128 + constants.signals[name]))

async function drill(file) {
  const plan = completePlan({ command: ['node', file], cwd: fileURLToPath(new URL('..', import.meta.url)) })
  console.log(describePlan(plan))
  const result = await runDrill(plan, { onStep: (step, replica) => console.log(describeStep(step, replica)) })
  console.log()
  return result
}

const plain = await drill('examples/plain-server.js')
const graceful = await drill('examples/lameduck-server.js')

function printRow(label, cell) {
  console.log(label.padEnd(38) + [plain, graceful].map((result) => String(cell(result)).padStart(16)).join(''))
}

printRow('', (result) => (result === plain ? 'plain Node' : 'with lameduck'))
printRow('Requests sent', ({ requests }) => requests.sent)
printRow('Requests lost', ({ requests }) => requests.failed)
for (const [kind, label] of Object.entries(FAILURE_LABELS)) {
  if (plain.failures[kind] + graceful.failures[kind] > 0) printRow(`  ${label}`, ({ failures }) => failures[kind])
}
printRow('Longest time from SIGTERM to exit', ({ stops }) => {
  return formatDuration(Math.max(...stops.map((stop) => stop.exitedAfter)))
})
printRow('Verdict', ({ verdict }) => verdict)

process.exitCode = graceful.verdict === 'pass' ? 0 : 1
