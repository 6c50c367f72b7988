// Takes the same server through a rollout twice: as it is, and with lameduck. Run it with `npm run demo`.
import { constants } from 'node:os'
import { fileURLToPath } from 'node:url'
import { runDrill } from '../dist/drill/drill.js'
import { describeConditions, FAILURE_LABELS } from '../dist/drill/reports/wording.js'
import { formatDuration } from '../dist/lifecycle/duration.js'
import { Screen } from '../dist/terminal/screen.js'

// An exit takes the replicas with it, which death by a signal would not.
for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(name, () => process.exit(128 + constants.signals[name]))

const screen = new Screen(process.stdout)
const say = (text, options) => console.log(screen.paragraph(text, options).join('\n'))

async function drill(file) {
  say(`Rehearsing a Kubernetes rollout of ${file} ...`)
  return runDrill({ command: ['node', file], cwd: fileURLToPath(new URL('..', import.meta.url)) })
}

const plain = await drill('examples/plain-server.js')
const graceful = await drill('examples/lameduck-server.js')
say(`${describeConditions(plain.setup)}\n`, { style: 'dim' })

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

for (const [name, { findings }] of Object.entries({ 'the plain server': plain, 'the lameduck server': graceful })) {
  const errors = findings.filter(({ severity }) => severity === 'error')
  if (errors.length > 0) say(`\nWhy ${name} lost requests`, { style: 'bold' })
  for (const { id, message } of errors) {
    say(id, { lead: '  ', style: 'red' })
    say(message, { lead: '    ' })
  }
}
say('\nFor timelines and fixes, run: node dist/cli/main.js drill -- node examples/plain-server.js')

process.exitCode = graceful.verdict === 'pass' ? 0 : 1
