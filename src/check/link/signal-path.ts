import { posix } from 'node:path'
import { INIT, PACKAGE_RUNNER, SHELL } from '../../programs/launchers.js'
import type { SourcePlace } from '../fact.js'
import type { BuildStage, SourceText } from '../readers/dockerfile.js'
import { type Command, parseShell, splitWords, type Words } from '../shell.js'
import type { Lookup } from '../shell-conditions.js'
import type { Hop, Invocation, WorkloadContainer } from '../workload.js'
import { runsThrough, type ScriptRun } from './branches.js'
import { packageIn } from './images/files.js'
import { entrypointOf, type Shell, serverOfImage, shellOf } from './images/known.js'
import { afterAssignments, afterScript, isPreloaded, preloadIsInEnv } from './preload.js'
import {
  BUILD_TOOL,
  behindExecWrapper,
  behindSu,
  isExec,
  mainCommand,
  nodeRunScript,
  programOf,
  RUNTIME,
  startsApp,
  WAIT_FOR_SCRIPT,
  withoutOptions,
} from './programs.js'
import { GROUP_EXITS, inlineVerdict, PASSES, type SignalVerdict, scriptVerdict } from './shell-verdict.js'

/** What is known of the image and of the processes in front, at one point on the signal's path. */
interface SignalContext {
  readonly shell: Shell
  readonly readFile: (path: string) => SourceText | undefined
  readonly lacksHandler: (words: Words) => boolean
  /** The platform signals every process, and waits for them all. */
  readonly signalsAll: boolean
  /** An init in front signals the whole process group, but waits only for its own child. */
  readonly signalsGroup: boolean
  readonly isPid1: boolean
  readonly env: WorkloadContainer['env']
  /** Only these variables may decide a script's branch, because nothing unread can override them. */
  readonly certainEnv: WorkloadContainer['env']
  /** NODE_OPTIONS, as it stands at this point, loads lameduck's preload. */
  readonly preloads: boolean
  /** The deployment or a script has chosen a working directory, which may not be the image's. */
  readonly hasOwnWorkdir: boolean
  readonly depth: number
}

const RUN_DIRECTLY = 'Start the app directly, as in ["node", "server.js"].'
/** Scripts that call one another multiply their branches, so below this depth only one branch of each is followed. */
const MAX_BRANCHING_DEPTH = 3

/** Follows the stop signal from the container's first process to the app, as far as the files show. */
export function signalPathOf(
  container: WorkloadContainer,
  stage: BuildStage | undefined,
  source: Pick<SignalContext, 'readFile' | 'lacksHandler'>,
): Hop[] | undefined {
  if (container.entrypoint?.how === 'unknown' || container.args?.how === 'unknown') return undefined
  const { entrypoint, args } = container.command ?? {}
  const base = stage?.base ?? container.image ?? ''
  const inherited = entrypoint?.words ?? entrypointOf(base)
  const words = [...(inherited ?? []), ...(args?.words ?? [])]
  const start = entrypoint?.words.length ? entrypoint : args
  if (!start) return entrypoint || args ? undefined : imageServer(base, stage?.at ?? container.at)
  // If the image's ENTRYPOINT is unknown, the words may be its arguments and not a command.
  const program = programOf(words)
  const isSeen = inherited || stage || source.readFile(words[0] ?? '')
  if (!isSeen && !startsApp(words) && !SHELL.test(program) && !INIT.test(program)) return undefined

  const { env, signalsAll = false } = container
  const context = {
    ...source,
    shell: shellOf(base),
    signalsAll,
    signalsGroup: !!container.init && env.has('TINI_KILL_PROCESS_GROUP'),
    isPid1: !container.init && !signalsAll && !!inherited && !!stage,
    env,
    certainEnv: container.moreEnv ? (container.withoutImage?.env ?? env) : env,
    preloads: preloadIsInEnv(env),
    hasOwnWorkdir: !!container.workdir,
    depth: 0,
  }
  const isProven = inherited && (!stage || container.project?.certain)
  const hops = follow(words, start.at, context, args).map((hop) => (isProven ? hop : asUncertain(hop)))
  if (hops.length === 0) return undefined
  return container.init ? [{ program: 'init', at: container.init, kind: 'init', ...PASSES }, ...hops] : hops
}

/** With no command, an image that is made for a server runs that server. */
function imageServer(base: string, at: SourcePlace): Hop[] | undefined {
  const program = serverOfImage(base)
  return program && [{ program, at, kind: 'app', words: [program], ...PASSES }]
}

const asUncertain = (hop: Hop): Hop => (hop.passesSignal === 'no' ? { ...hop, passesSignal: 'maybe' } : hop)

/**
 * Returns the processes from this command to the app. `cmd` is the image's CMD, so that a program which comes from the
 * CMD is placed on that line.
 */
function follow(words: Words, from: SourcePlace, outer: SignalContext, cmd?: Invocation): Hop[] {
  const program = programOf(words)
  if (!program || program.startsWith('-') || outer.depth > 12) return []
  const context = { ...outer, depth: outer.depth + 1 }
  const at = cmd && words.length === cmd.words.length && words[0] === cmd.words[0] ? cmd.at : from
  const hop = (kind: Hop['kind'], verdict: SignalVerdict, name = program): Hop => ({
    program: name,
    at,
    kind,
    words,
    preloaded: isPreloaded(words, context.preloads),
    hasOwnWorkdir: context.hasOwnWorkdir,
    ...(context.signalsAll ? PASSES : verdict),
  })

  const behind = behindExecWrapper(words)
  if (behind) {
    const preloads = afterAssignments(context.preloads, words.slice(0, words.length - behind.length))
    return follow(behind, at, { ...context, preloads }, cmd)
  }
  if (WAIT_FOR_SCRIPT.test(program) && words.includes('--'))
    return follow(words.slice(words.indexOf('--') + 1), at, context, cmd)
  if (INIT.test(program)) {
    const child = withoutOptions(words.slice(1), /^(-[per]|--rewrite)$/)
    const options = words.slice(1, words.length - child.length)
    const signalsGroup = context.signalsGroup || initSignalsGroup(program, options, context)
    return [hop('init', PASSES), ...follow(child, at, { ...context, signalsGroup, isPid1: false }, cmd)]
  }
  const asUser = behindSu(words)
  if (asUser) {
    // BusyBox's su replaces itself with the command.
    if (context.shell === 'ash' && program === 'su') return follow(asUser, at, context, cmd)
    const verdict: SignalVerdict = {
      passesSignal: context.shell ? 'no' : 'maybe',
      why: `${program} stays in front of the app, and ends it 2s after the signal.`,
      fix: 'Change the user with USER, gosu or setpriv, and start the app directly.',
    }
    const rest = follow(asUser, at, { ...context, isPid1: false }, cmd)
    return [hop('runner', verdict), ...rest.filter(({ kind }, index) => index > 0 || kind !== 'shell')]
  }
  if (PACKAGE_RUNNER.test(program) || nodeRunScript(words) !== undefined) {
    const { verdict, rest } = throughRunner(program, words, at, { ...context, isPid1: false })
    return [hop('runner', verdict), ...rest]
  }
  if (BUILD_TOOL.test(program)) {
    const why = `${program} runs the app in another JVM, and may exit without waiting for it.`
    return [
      hop('runner', { passesSignal: 'maybe', why, fix: 'Build a jar, and start it with ["java", "-jar", "app.jar"].' }),
    ]
  }

  const isShell = SHELL.test(program)
  const operands = isShell ? withoutOptions(words.slice(1), /^-[a-z]*o$/) : words
  if (isShell && words.slice(1, words.length - operands.length).some((option) => /^-[a-z]*c[a-z]*$/.test(option))) {
    const shell = program === 'sh' ? context.shell : program === 'dash' || program === 'bash' ? program : 'ash'
    return throughScript(operands[0] ?? '', operands.slice(2), context, (run) => {
      const verdict = inlineVerdict(run, shell, context.signalsGroup)
      const rest = follow(withArguments(run.main.words, operands.slice(2)), at, inScript(context, run, verdict), cmd)
      return [hop('shell', verdict), ...rest]
    })
  }

  const path = operands[0] ?? ''
  const script = RUNTIME.test(program) ? undefined : context.readFile(path)
  const interpreter = script?.text.startsWith('#!') ? splitWords(script.text.slice(2, 200).split('\n')[0] ?? '') : []
  const runs = programOf(behindExecWrapper(interpreter) ?? interpreter)
  if (!isShell && !SHELL.test(runs) && !program.endsWith('.sh')) {
    const app = hop('app', PASSES, RUNTIME.test(runs) ? runs : program)
    const mayPreload =
      context.preloads || /(^|\s)(-r|--import|--require)\b/.test(context.env.get('NODE_OPTIONS')?.value ?? '')
    return [context.isPid1 && !mayPreload && context.lacksHandler(words) ? { ...app, ignoresSignal: true } : app]
  }
  // A script that cannot be read is not judged, but the command that it is given can be.
  if (!script) return startsApp(operands.slice(1)) ? follow(operands.slice(1), at, context, cmd) : []

  const inner = runs === 'dumb-init' ? { ...context, signalsGroup: true, isPid1: false } : context
  return throughScript(script.text, operands.slice(1), context, (run) => {
    const line = { file: script.at.file, line: script.at.line + run.main.line }
    const verdict = context.signalsAll ? PASSES : scriptVerdict(run, inner.signalsGroup)
    return [
      { program: programOf([posix.basename(path)]) || 'sh', at: line, kind: 'script', ...verdict },
      ...follow(withArguments(run.main.words, operands.slice(1)), line, inScript(inner, run, verdict), cmd),
    ]
  })
}

/**
 * Returns the path of a branch that loses the signal, if there is one. The loss is certain only if every branch loses
 * the signal.
 */
function throughScript(text: string, args: Words, context: SignalContext, pathOf: (run: ScriptRun) => Hop[]): Hop[] {
  const lookup: Lookup = (name) => {
    if (!/^[1-9]$/.test(name)) return context.certainEnv.get(name)?.value
    return args.some((word) => word.includes('$')) ? undefined : (args[Number(name) - 1] ?? '')
  }
  const runs = runsThrough(commandsIn(text, lookup))
  const paths = runs.slice(0, context.depth > MAX_BRANCHING_DEPTH ? 1 : undefined).map(pathOf)
  const worst = paths.find((hops) => hops.some(({ passesSignal }) => passesSignal !== 'yes')) ?? paths[0] ?? []
  const allLose =
    paths.length === runs.length && paths.every((hops) => hops.some(({ passesSignal }) => passesSignal === 'no'))
  return allLose ? worst : worst.map(asUncertain)
}

/** Returns the context in which a script starts its main command, after the script's assignments. */
function inScript(
  context: SignalContext,
  { commands, main }: ScriptRun,
  { passesSignal }: SignalVerdict,
): SignalContext {
  const assigned = commands.flatMap(({ words, assignments }) => [...words, ...assignments])
  const names = new Set(assigned.map((word) => word.split('=')[0]))
  const sources = commands.some(({ words }) => words[0] === '.' || words[0] === 'source')
  return {
    ...context,
    preloads: afterScript(context.preloads, commands, main),
    hasOwnWorkdir: context.hasOwnWorkdir || commands.some(({ words }) => words[0] === 'cd'),
    isPid1: context.isPid1 && passesSignal === 'yes' && (isExec(main) || commands.length === 1),
    certainEnv: new Map(sources ? [] : [...context.certainEnv].filter(([name]) => !names.has(name))),
  }
}

function initSignalsGroup(init: string, options: Words, { env }: SignalContext): boolean {
  if (init !== 'dumb-init')
    return options.some((option) => /^-[a-z]*g/.test(option)) || env.has('TINI_KILL_PROCESS_GROUP')
  return !options.includes('-c') && !options.includes('--single-child') && env.get('DUMB_INIT_SETSID')?.value !== '0'
}

function commandsIn(script: string, lookup?: Lookup): Command[] {
  return parseShell(script, lookup).map((command) =>
    command.words[0] === 'eval' ? { ...command, words: splitWords(command.words.slice(1).join(' ')) } : command,
  )
}

function withArguments(words: Words, args: Words): Words {
  return words.slice(0, 64).flatMap((word) => (/^\$\{?[@*]\}?$/.test(word) ? args.slice(0, 64) : word))
}

/** Judges a package manager or `node --run`, and follows the package script that it starts. */
function throughRunner(
  runner: string,
  words: Words,
  at: SourcePlace,
  context: SignalContext,
): { verdict: SignalVerdict; rest: Hop[] } {
  const elsewhere = /^(--prefix|--cwd|--dir|--filter|--workspace|-[wCF])$/
  const [verb, ...others] = withoutOptions(words.slice(1), elsewhere)
  const nodeScript = nodeRunScript(words)
  const name = nodeScript ?? (verb === 'run' || verb === 'run-script' ? withoutOptions(others, elsewhere)[0] : verb)
  const isHere = runner !== 'npx' && !words.some((word) => elsewhere.test(word.split('=')[0] ?? ''))
  const source = isHere ? context.readFile('./package.json') : undefined
  const { scripts, packageManager } = packageIn(source?.text)
  const script =
    scripts?.[name ?? ''] ?? (source && runner === 'npm' && name === 'start' ? 'node server.js' : undefined)
  const commands = commandsIn(typeof script === 'string' ? script : '')
  const main = mainCommand(commands)
  const rest = main ? follow(main.words, at, inScript(context, { commands, main }, PASSES)) : []
  const verdict = (passesSignal: Hop['passesSignal'], why: string) => ({
    verdict: { passesSignal, why, fix: RUN_DIRECTLY },
    rest,
  })

  if (nodeScript !== undefined) return verdict('no', 'node --run passes no signal on to its script.')
  if (runner === 'yarn') {
    const isModern = /^yarn@(?!1\.)/.test(String(packageManager)) || context.readFile('./.yarnrc.yml')
    if (isModern || !source)
      return verdict(
        'maybe',
        'Yarn stands between the signal and the app, and some versions exit without waiting for it.',
      )
    return verdict('no', 'Yarn 1 exits at once on the signal, without waiting for the app.')
  }
  const shell = main ? inlineVerdict({ commands, main }, context.shell, context.signalsGroup).passesSignal : 'maybe'
  if (shell === 'yes' && commands.some((command) => isExec(command) || command.words[0] === 'trap'))
    return { verdict: PASSES, rest }
  if (shell === 'no' && context.signalsGroup) return verdict('no', GROUP_EXITS)
  if (shell === 'no')
    return verdict(
      'no',
      `${runner} signals only the shell that runs its script, and that shell does not pass the signal on.`,
    )
  return verdict(
    'maybe',
    `${runner} signals only the shell that runs its script, and that shell may not pass the signal on.`,
  )
}
