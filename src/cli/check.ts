import { writeFileSync } from 'node:fs'
import { withoutAccepted } from '../check/baseline.js'
import { runCheck } from '../check/check.js'
import { judgedNothing } from '../check/coverage.js'
import { locate } from '../check/files/open.js'
import { jsonReport } from '../check/reports/json.js'
import { sarifReport } from '../check/reports/sarif.js'
import { terminalReport } from '../check/reports/terminal.js'
import type { CheckResult } from '../check/result.js'
import { RULES } from '../check/rules/index.js'
import { readBaseline, writeBaseline } from './baseline-file.js'
import { inputFrom } from './input.js'
import { claimReportFiles } from './report-file.js'
import { COULD_NOT_RUN, parseFlags, usageError, version } from './usage.js'

const HELP = `Usage: lameduck check [paths | -] [flags]

Adds up each workload's shutdown timeouts against its grace period, and follows
the stop signal to the app. Reads Kubernetes, Helm, ECS, Compose, systemd,
Dockerfiles and Spring Boot's settings. It runs no program but helm. With no
path, reads this folder.

Flags
  --strict         Fail on a warning too, and on anything that was skipped
  --ignore <rule>  Repeatable. Silence a rule
  --values <file>  Repeatable. Render Helm charts with these values
  --exclude <glob> Repeatable. Look for no workload there. Written as in .gitignore
  --baseline <file>
                   Report only the findings that this file does not accept
  --update-baseline
                   Write that file, accepting every finding of this run
  --verbose        Draw every workload's timeline, also where nothing was found
  --json           On stdout, in place of the terminal report
  --sarif <file>   Also write SARIF 2.1.0

Rules
${RULES.map(({ id }) => `  ${id}`).join('\n')}

Examples
  lameduck check
  lameduck check deploy/production --strict
  helm template ./chart | lameduck check -

Exit code: 0 no error, 1 an error, 2 could not run or judged no deployment.`

const OPTIONS = {
  strict: { type: 'boolean' },
  ignore: { type: 'string', multiple: true },
  values: { type: 'string', multiple: true },
  exclude: { type: 'string', multiple: true },
  baseline: { type: 'string' },
  'update-baseline': { type: 'boolean' },
  verbose: { type: 'boolean' },
  json: { type: 'boolean' },
  sarif: { type: 'string' },
  help: { type: 'boolean', short: 'h' },
} as const

export async function checkCommand(args: string[]): Promise<number> {
  const { values: flags, positionals } = parseFlags('lameduck check', {
    args,
    options: OPTIONS,
    allowPositionals: true,
  })
  if (flags.help) {
    console.log(HELP)
    return 0
  }
  claimReportFiles(flags)
  let baseline = readBaseline(flags)
  const ignore = flags.ignore?.map(ruleOf) ?? []
  const input = await inputFrom(positionals)
  const found = await runCheck({ ...input, ignore, exclude: flags.exclude, values: flags.values })
  // A run that judged nothing must not empty the baseline.
  if (flags.baseline !== undefined && flags['update-baseline'] && !judgedNothing(found)) {
    baseline = writeBaseline(flags.baseline, found.findings)
  }
  const result = baseline ? withoutAccepted(found, baseline) : found

  if (flags.sarif !== undefined) writeFileSync(flags.sarif, sarifReport(result, version(), locate(input).root))
  if (flags.json) console.log(jsonReport(result))
  if (judgedNothing(result)) {
    console.error(terminalReport(result, process.stderr))
    return COULD_NOT_RUN
  }
  if (!flags.json) console.log(terminalReport(result, process.stdout, flags.verbose))
  return fails(result, flags.strict ?? false) ? 1 : 0
}

/** With `--strict`, a skipped file fails the check too, since that file may hold any error. */
function fails({ findings, skipped }: CheckResult, strict: boolean): boolean {
  if (strict) return findings.length > 0 || skipped.length > 0
  return findings.some(({ severity }) => severity === 'error')
}

function ruleOf(name: string): string {
  const ids: string[] = RULES.map(({ id }) => id)
  if (!ids.includes(name)) throw usageError(`--ignore is "${name}". Give one of: ${ids.join(', ')}.`)
  return name
}
