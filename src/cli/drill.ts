import { writeFileSync } from 'node:fs'
import { constants } from 'node:os'
import { runDrill } from '../drill/drill.js'
import { CannotRun } from '../drill/errors.js'
import type { DrillPlan } from '../drill/plan.js'
import { htmlReport } from '../drill/reports/html.js'
import { jsonReport } from '../drill/reports/json.js'
import { junitReport } from '../drill/reports/junit.js'
import { createProgress } from '../drill/reports/progress.js'
import { describeCannotRun, terminalReport } from '../drill/reports/terminal.js'
import type { DrillVerdict } from '../drill/result.js'
import { redactorFor, setupOf, withoutQueryOrUser } from '../drill/secrets.js'
import { type DrillFlags, planFrom, readDrillFlags, refuseCombinations } from './drill-flags.js'
import { readImage, variablesFrom } from './drill-image.js'
import { claimReportFiles } from './report-file.js'
import { COULD_NOT_RUN, usageError } from './usage.js'

const HELP = `Usage: lameduck drill [flags] -- <command> [arguments]
       lameduck drill --image <name> [flags] [-- <command>]
       lameduck drill --url <URL> --deploy '<command>' [flags]

Starts replicas of a service, sends them steady load, and replaces or kills them
as a platform does. Counts what is lost, and names the cause. The service must
listen on the port in PORT, or on {port} in its arguments.

Platform
  --from <path>          Take the platform, grace, preStop, probes and LAMEDUCK_
                         variables from your deployment files. Flags win
  --workload <name>      Which one, if --from finds several
  --values <file>        Repeatable. Render a Helm chart with these values
  --platform <name>      kubernetes (default), ecs or compose
  --replicas <n>         Default 2
  --rounds <n>           How often each replica is replaced. Default 1
  --grace <time>         Until SIGKILL, preStop included. Default 30s; compose 10s
  --lag <time>           How late the router learns of a removal. Default 2s
  --pre-stop <time>      Kubernetes: a preStop sleep
  --signal-first         ECS: signal without waiting for deregistration
  --remove-on <event>    stop (default), or readiness: only after failed probes
  --signal <name>        The stop signal. Default SIGTERM, or the image's
  --pid1                 Run the command as a real PID 1 (Linux)
  --ready, --live <path> Probe paths. By default the usual ones are tried
  --probe-port <port>    A second port for probes: the variable that names it,
                         +1 for PORT + 1, or with --image its number

Images. With --from and no command, your deployment files name the image.
  --image <name>         Run this image, which is neither pulled nor built
  --engine <name>        docker or podman. By default the one that has the image
  --port <n>             The container's. By default the one that it exposes
  --env <NAME=value>     Repeatable. NAME alone takes the value that it has here
  --env-file <file>      Repeatable. One NAME=value a line

Load
  --rate <n>             A second. Default 200, or less if the service cannot
                         hold that; 20 with --worker or --url
  --request '<M /path>'  Repeatable. Default 'GET /'
  --header '<N: value>'  Repeatable. {env:NAME} in a value reads that variable
  --body <text>          Sent with every request but GET and HEAD
  --expect <status|text> Repeatable. A status, or a text that the body must hold
  --http2                HTTP/2 instead of HTTP/1.1
  --grpc [method]        Repeatable. Unary gRPC calls to pkg.Service/Method, by
                         default the health check. --body is the message in hex.
                         --ready and --live also take grpc or grpc:<name>
  --seed <n>             For the load's timing and the kills. Default 1

Sessions. With no --request, the load is their handshakes, 20 a second.
  --websocket <path>     Repeatable. Keeps WebSockets open, and reconnects
  --stream <path>        Repeatable. The same for server-sent events
  --sessions <n>         How many on each path. Default 10 for each replica

Crashes and effects. {id} is unique to one request, and kept when it is retried.
  --kill <n>             Send n SIGKILLs instead of rolling out
  --effects '<command>'  Repeatable. Prints one id a line for each effect
  --worker               The command has no port, as a queue consumer has none
  --feed '<command>'     Supplies the worker with the work for {id}

Waiting
  --warm-up <time>       The baseline. Default 2s
  --settle <time>        For effects to stop changing, or after --deploy
  --timeout <time>       For one request. Default 10s
  --start-timeout <time> For a replica to become ready. Default 60s

Reports
  --json                 On stdout
  --junit, --html <file>

Examples
  lameduck drill -- node server.js
  lameduck drill --from k8s/api.yaml -- node server.js
  lameduck drill --platform ecs -- gunicorn --bind 127.0.0.1:{port} app:app
  lameduck drill --kill 20 --request 'POST /orders/{id}' \\
    --effects 'sqlite3 shop.db "select id from orders"' -- node server.js

Exit code: 0 pass, 1 fail, 2 could not run, 3 inconclusive.`

const INTERRUPTS = ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT'] as const
/** Under npx, one Ctrl+C arrives twice: from the terminal, and passed on by npm. */
const SAME_INTERRUPT_MS = 500
const EXIT_CODES: Record<DrillVerdict, number> = { pass: 0, fail: 1, inconclusive: 3 }

export async function drillCommand(args: string[]): Promise<number> {
  const separator = args.includes('--') ? args.indexOf('--') : args.length
  if (separator === args.length && /^[^-]/.test(args[0] ?? '')) {
    const program = withoutQueryOrUser(args[0] ?? '').replace(/=.*/s, '=***')
    throw usageError(`Put flags first, and "--" before the command: lameduck drill [flags] -- ${program} …`)
  }
  const flags = readDrillFlags(args.slice(0, separator))
  if (flags.help) {
    console.log(HELP)
    return 0
  }
  claimReportFiles(flags)
  const command = args.slice(separator + 1)
  refuseCombinations(flags, command)
  const variables = variablesFrom(flags)
  const deployment =
    flags.from === undefined
      ? undefined
      : await (await import('./drill-from.js')).readDeployment(flags.from, flags, command, variables)
  const env = { ...deployment?.env, ...variables }
  const found = await readImage(deployment?.flags ?? flags, env, deployment?.settings)
  const plan = planFrom(found.flags, deployment?.command ?? command, env, found.image)
  if (deployment) console.error(redactorFor(plan)(deployment.description))
  return drill(plan, flags)
}

async function drill(plan: DrillPlan, { json, junit, html }: DrillFlags): Promise<number> {
  const interruption = new AbortController()
  const { signal } = interruption
  const skipGrace = new AbortController()
  const progress = createProgress(process.stderr, setupOf(plan))
  let interruptedAt = 0
  function interrupt(name: NodeJS.Signals): void {
    if (!signal.aborted) {
      interruptedAt = performance.now()
      progress.note('interrupted: what is running gets its grace period. Press Ctrl+C again to kill it now')
      interruption.abort(name)
    } else if (name === 'SIGINT' && performance.now() - interruptedAt > SAME_INTERRUPT_MS) skipGrace.abort()
  }
  for (const name of INTERRUPTS) process.on(name, interrupt)

  try {
    const result = await runDrill(plan, { signal, skipGrace: skipGrace.signal, observer: progress }).finally(() =>
      progress.end(),
    )
    const forPeople = json ? process.stderr : process.stdout
    forPeople.write(`\n${terminalReport(result, forPeople)}\n`)
    if (json) console.log(jsonReport(result))
    if (junit) writeFileSync(junit, junitReport(result))
    if (html) writeFileSync(html, htmlReport(result))
    return EXIT_CODES[result.verdict]
  } catch (error) {
    if (signal.aborted) {
      console.error('\nInterrupted. What the drill was running has been stopped.')
      return 128 + constants.signals[signal.reason as (typeof INTERRUPTS)[number]]
    }
    if (!(error instanceof CannotRun)) throw error
    console.error(`\n${describeCannotRun(error)}`)
    return COULD_NOT_RUN
  }
}
