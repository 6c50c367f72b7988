import { posix } from 'node:path'
import { INIT, PACKAGE_RUNNER, SHELL } from '../../programs/launchers.js'
import type { Place } from '../fact.js'
import type { Source, Stage } from '../readers/dockerfile.js'
import { type Command, parseShell, splitWords } from '../shell.js'
import type { Lookup } from '../shell-conditions.js'
import type { Container, Hop, Invocation } from '../workload.js'
import { type Run, runsThrough } from './branches.js'
import { packageIn } from './images/files.js'
import { entrypointOf, type Shell, serverOfImage, shellOf } from './images/known.js'
import { afterAssignments, afterScript, isPreloaded, preloadIsInEnv } from './preload.js'
import {
  BUILD_TOOL,
  behindHelper,
  behindSu,
  isExec,
  mainCommand,
  nodeRunScript,
  programOf,
  RUNTIME,
  startsApp,
  WAITER,
  withoutOptions,
} from './programs.js'
import { GROUP_EXITS, inlineVerdict, PASSES, scriptVerdict, type Verdict } from './shell-verdict.js'

type Words = readonly string[]

interface Image {
  readonly shell: Shell
  readonly readFile: (path: string) => Source | undefined
  readonly lacksHandler: (words: Words) => boolean
  /** The platform signals every process, and waits for them all. */
  readonly signalsAll: boolean
  /** An init in front signals the whole process group, but waits only for its own child. */
  readonly signalsGroup: boolean
  readonly isPid1: boolean
  readonly env: Container['env']
  /** The variables that nothing unread can override, which alone may decide a script's branch. */
  readonly certainEnv: Container['env']
  /** NODE_OPTIONS, as it stands at this point, loads lameduck's preload. */
  readonly preloads: boolean
  readonly depth: number
}

const RUN_DIRECTLY = 'Start the app directly, as in ["node", "server.js"].'
/** Scripts that call one another multiply their branches, so only the outer ones have all of theirs followed. */
const MAX_BRANCHING_DEPTH = 3

/** Follows the stop signal from the container's first process to the app, as far as the files show. */
export function signalPathOf(
  container: Container,
  stage: Stage | undefined,
  source: Pick<Image, 'readFile' | 'lacksHandler'>,
): Hop[] | undefined {
  if (container.entrypoint?.how === 'unknown' || container.args?.how === 'unknown') return undefined
  const { entrypoint, args } = container.command ?? {}
  const base = stage?.base ?? container.image ?? ''
  const inherited = entrypoint?.words ?? entrypointOf(base)
  const words = [...(inherited ?? []), ...(args?.words ?? [])]
  const start = entrypoint?.words.length ? entrypoint : args
  if (!start) return entrypoint || args ? undefined : imageServer(base, stage?.at ?? container.at)
  // With the ENTRYPOINT unseen, these may be mere arguments.
  const program = programOf(words)
  const isSeen = inherited || stage || source.readFile(words[0] ?? '')
  if (!isSeen && !startsApp(words) && !SHELL.test(program) && !INIT.test(program)) return undefined

  const { env, signalsAll = false } = container
  const image = {
    ...source,
    shell: shellOf(base),
    signalsAll,
    signalsGroup: !!container.init && env.has('TINI_KILL_PROCESS_GROUP'),
    isPid1: !container.init && !signalsAll && !!inherited && !!stage,
    env,
    certainEnv: container.moreEnv ? (container.withoutImage?.env ?? env) : env,
    preloads: preloadIsInEnv(env),
    depth: 0,
  }
  const isProven = inherited && (!stage || container.project?.certain)
  const hops = follow(words, start.at, image, args).map((hop) => (isProven ? hop : inDoubt(hop)))
  if (hops.length === 0) return undefined
  return container.init ? [{ program: 'init', at: container.init, kind: 'init', ...PASSES }, ...hops] : hops
}

/** With no command, an image that is made for a server runs that server. */
function imageServer(base: string, at: Place): Hop[] | undefined {
  const program = serverOfImage(base)
  return program && [{ program, at, kind: 'app', words: [program], ...PASSES }]
}

const inDoubt = (hop: Hop): Hop => (hop.passesSignal === 'no' ? { ...hop, passesSignal: 'maybe' } : hop)

/** `cmd` is the CMD, so that a program which comes from it is placed on its line. */
function follow(words: Words, from: Place, outer: Image, cmd?: Invocation): Hop[] {
  const program = programOf(words)
  if (!program || program.startsWith('-') || outer.depth > 12) return []
  const image = { ...outer, depth: outer.depth + 1 }
  const at = cmd && words.length === cmd.words.length && words[0] === cmd.words[0] ? cmd.at : from
  const hop = (kind: Hop['kind'], verdict: Verdict, name = program): Hop => ({
    program: name,
    at,
    kind,
    words,
    preloaded: isPreloaded(words, image.preloads),
    ...(image.signalsAll ? PASSES : verdict),
  })

  const behind = behindHelper(words)
  if (behind) {
    const preloads = afterAssignments(image.preloads, words.slice(0, words.length - behind.length))
    return follow(behind, at, { ...image, preloads }, cmd)
  }
  if (WAITER.test(program) && words.includes('--')) return follow(words.slice(words.indexOf('--') + 1), at, image, cmd)
  if (INIT.test(program)) {
    const child = withoutOptions(words.slice(1), /^(-[per]|--rewrite)$/)
    const options = words.slice(1, words.length - child.length)
    const signalsGroup = image.signalsGroup || initSignalsGroup(program, options, image)
    return [hop('init', PASSES), ...follow(child, at, { ...image, signalsGroup, isPid1: false }, cmd)]
  }
  const asUser = behindSu(words)
  if (asUser) {
    // BusyBox's su replaces itself with the command.
    if (image.shell === 'ash' && program === 'su') return follow(asUser, at, image, cmd)
    const verdict: Verdict = {
      passesSignal: image.shell ? 'no' : 'maybe',
      why: `${program} stays in front of the app, and ends it 2s after the signal.`,
      fix: 'Change the user with USER, gosu or setpriv, and start the app directly.',
    }
    const rest = follow(asUser, at, { ...image, isPid1: false }, cmd)
    return [hop('runner', verdict), ...rest.filter(({ kind }, index) => index > 0 || kind !== 'shell')]
  }
  if (PACKAGE_RUNNER.test(program) || nodeRunScript(words) !== undefined) {
    const { verdict, rest } = throughRunner(program, words, at, { ...image, isPid1: false })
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
    const shell = program === 'sh' ? image.shell : program === 'dash' || program === 'bash' ? program : 'ash'
    return throughScript(operands[0] ?? '', operands.slice(2), image, (run) => {
      const verdict = inlineVerdict(run, shell, image.signalsGroup)
      const rest = follow(withArguments(run.main.words, operands.slice(2)), at, inScript(image, run, verdict), cmd)
      return [hop('shell', verdict), ...rest]
    })
  }

  const path = operands[0] ?? ''
  const script = RUNTIME.test(program) ? undefined : image.readFile(path)
  const interpreter = script?.text.startsWith('#!') ? splitWords(script.text.slice(2, 200).split('\n')[0] ?? '') : []
  const runs = programOf(behindHelper(interpreter) ?? interpreter)
  if (!isShell && !SHELL.test(runs) && !program.endsWith('.sh')) {
    const app = hop('app', PASSES, RUNTIME.test(runs) ? runs : program)
    const mayPreload =
      image.preloads || /(^|\s)(-r|--import|--require)\b/.test(image.env.get('NODE_OPTIONS')?.value ?? '')
    return [image.isPid1 && !mayPreload && image.lacksHandler(words) ? { ...app, ignoresSignal: true } : app]
  }
  // A script that cannot be read is not judged, but the command that it is given can be.
  if (!script) return startsApp(operands.slice(1)) ? follow(operands.slice(1), at, image, cmd) : []

  const inner = runs === 'dumb-init' ? { ...image, signalsGroup: true, isPid1: false } : image
  return throughScript(script.text, operands.slice(1), image, (run) => {
    const line = { file: script.at.file, line: script.at.line + run.main.line }
    const verdict = image.signalsAll ? PASSES : scriptVerdict(run, inner.signalsGroup)
    return [
      { program: programOf([posix.basename(path)]) || 'sh', at: line, kind: 'script', ...verdict },
      ...follow(withArguments(run.main.words, operands.slice(1)), line, inScript(inner, run, verdict), cmd),
    ]
  })
}

/** Gives the path of a branch that loses the signal, if any does. The loss is certain only if every branch has one. */
function throughScript(text: string, args: Words, image: Image, pathOf: (run: Run) => Hop[]): Hop[] {
  const lookup: Lookup = (name) => {
    if (!/^[1-9]$/.test(name)) return image.certainEnv.get(name)?.value
    return args.some((word) => word.includes('$')) ? undefined : (args[Number(name) - 1] ?? '')
  }
  const runs = runsThrough(commandsIn(text, lookup))
  const paths = runs.slice(0, image.depth > MAX_BRANCHING_DEPTH ? 1 : undefined).map(pathOf)
  const worst = paths.find((hops) => hops.some(({ passesSignal }) => passesSignal !== 'yes')) ?? paths[0] ?? []
  const allLose =
    paths.length === runs.length && paths.every((hops) => hops.some(({ passesSignal }) => passesSignal === 'no'))
  return allLose ? worst : worst.map(inDoubt)
}

function inScript(image: Image, { commands, main }: Run, { passesSignal }: Verdict): Image {
  const assigned = commands.flatMap(({ words, assignments }) => [...words, ...assignments])
  const names = new Set(assigned.map((word) => word.split('=')[0]))
  const sources = commands.some(({ words }) => words[0] === '.' || words[0] === 'source')
  return {
    ...image,
    preloads: afterScript(image.preloads, commands, main),
    isPid1: image.isPid1 && passesSignal === 'yes' && (isExec(main) || commands.length === 1),
    certainEnv: new Map(sources ? [] : [...image.certainEnv].filter(([name]) => !names.has(name))),
  }
}

function initSignalsGroup(init: string, options: Words, { env }: Image): boolean {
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

function throughRunner(runner: string, words: Words, at: Place, image: Image): { verdict: Verdict; rest: Hop[] } {
  const elsewhere = /^(--prefix|--cwd|--dir|--filter|--workspace|-[wCF])$/
  const [verb, ...others] = withoutOptions(words.slice(1), elsewhere)
  const nodeScript = nodeRunScript(words)
  const name = nodeScript ?? (verb === 'run' || verb === 'run-script' ? withoutOptions(others, elsewhere)[0] : verb)
  const isHere = runner !== 'npx' && !words.some((word) => elsewhere.test(word.split('=')[0] ?? ''))
  const source = isHere ? image.readFile('./package.json') : undefined
  const { scripts, packageManager } = packageIn(source?.text)
  const script =
    scripts?.[name ?? ''] ?? (source && runner === 'npm' && name === 'start' ? 'node server.js' : undefined)
  const commands = commandsIn(typeof script === 'string' ? script : '')
  const main = mainCommand(commands)
  const rest = main ? follow(main.words, at, inScript(image, { commands, main }, PASSES)) : []
  const verdict = (passesSignal: Hop['passesSignal'], why: string) => ({
    verdict: { passesSignal, why, fix: RUN_DIRECTLY },
    rest,
  })

  if (nodeScript !== undefined) return verdict('no', 'node --run passes no signal on to its script.')
  if (runner === 'yarn') {
    const isModern = /^yarn@(?!1\.)/.test(String(packageManager)) || image.readFile('./.yarnrc.yml')
    if (isModern || !source)
      return verdict(
        'maybe',
        'Yarn stands between the signal and the app, and some versions exit without waiting for it.',
      )
    return verdict('no', 'Yarn 1 exits at once on the signal, without waiting for the app.')
  }
  const shell = main ? inlineVerdict({ commands, main }, image.shell, image.signalsGroup).passesSignal : 'maybe'
  if (shell === 'yes' && commands.some((command) => isExec(command) || command.words[0] === 'trap'))
    return { verdict: PASSES, rest }
  if (shell === 'no' && image.signalsGroup) return verdict('no', GROUP_EXITS)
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
