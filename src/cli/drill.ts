import { constants } from 'node:os'
import { runDrill } from '../drill/drill.js'
import { CannotRun } from '../drill/errors.js'
import { completePlan, type Plan } from '../drill/plan.js'
import { describePlan, describeStep } from '../drill/reports/progress.js'
import { describeCannotRun, terminalReport } from '../drill/reports/terminal.js'
import { COULD_NOT_RUN, parseFlags, usageError } from './usage.js'

const HELP = `Usage: lameduck drill -- <command> [arguments]

Starts two replicas of an HTTP service, sends them steady load with no retries,
and replaces each as Kubernetes does: SIGTERM, a router that learns of it late,
then SIGKILL when the grace period ends. Counts every request that is lost.

The service must listen on the port in PORT, or on {port} in its arguments. It
is ready when /health/ready says so or, with no such path, when its port is open.

Examples:
  lameduck drill -- node server.js
  lameduck drill -- gunicorn --bind 127.0.0.1:{port} app:app

Options:
  -h, --help  Show this help

Exit code: 0 if nothing was lost, 1 if anything was, 2 if the drill could not run.`

const INTERRUPTS = ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT'] as const

export async function drillCommand(args: string[]): Promise<number> {
  const separator = args.includes('--') ? args.indexOf('--') : args.length
  const [program, ...programArgs] = args.slice(separator + 1)
  if (separator === args.length && /^[^-]/.test(args[0] ?? '')) {
    throw usageError(`Put "--" before the command: lameduck drill -- ${args.join(' ')}`)
  }
  const { values } = parseFlags('lameduck drill', {
    args: args.slice(0, separator),
    options: { help: { type: 'boolean', short: 'h' } },
  })
  if (values.help) {
    console.log(HELP)
    return 0
  }
  if (!program) throw usageError('Give the command that starts your service, as in: lameduck drill -- node server.js')
  return drill(completePlan({ command: [program, ...programArgs] }))
}

async function drill(plan: Plan): Promise<number> {
  const interruption = new AbortController()
  const { signal } = interruption
  for (const name of INTERRUPTS) process.on(name, () => interruption.abort(name))

  console.error(describePlan(plan))
  try {
    const result = await runDrill(plan, {
      signal,
      onStep: (step, replica) => console.error(describeStep(step, replica)),
    })
    console.log(`\n${terminalReport(result)}`)
    return result.verdict === 'pass' ? 0 : 1
  } catch (error) {
    if (signal.aborted) {
      console.error('\nInterrupted. Every replica has been stopped.')
      return 128 + constants.signals[signal.reason as (typeof INTERRUPTS)[number]]
    }
    if (!(error instanceof CannotRun)) throw error
    console.error(`\n${describeCannotRun(error)}`)
    return COULD_NOT_RUN
  }
}
