import { PRELOAD_SPECIFIER } from '../../preload/specifier.js'
import { PACKAGE_RUNNER } from '../../programs/launchers.js'
import type { SourcePlace } from '../fact.js'
import { type Command, splitWords, type Words } from '../shell.js'
import type { WorkloadContainer } from '../workload.js'
import { NODE, programOf, RUNTIME } from './programs.js'

const RUNS_SCRIPT = /^(node(js)?|tsx|ts-node)$/
const LOADS_MODULE = /^(--import|--require|-r)$/
/** These are Node's options whose value may be the next word, which is then not the script. */
const TAKES_VALUE =
  /^(-C|--(conditions|(experimental-)?loader|env-file(-if-exists)?|title|watch-path|inspect-port|disable-warning|dns-result-order|unhandled-rejections|max-http-header-size|icu-data-dir|openssl-config|(diagnostic|report)-dir))$/
/** npm and PM2 take Node's options as the value of an option of their own. */
const PASSES_OPTIONS = /^--node-(options|args)=(.*)/s
const NODE_OPTIONS = /^NODE_OPTIONS(\+?)=(.*)/s

/** What a command of Node runs: the modules that its flags load, and then its script. */
interface EntryPoints {
  readonly modules: readonly string[]
  readonly script?: string | undefined
}

/** Reads Node's arguments up to the script's name, where Node's own options end, or else to the last one. */
function readArguments(args: Words, endAtScript: boolean): EntryPoints {
  const modules: string[] = []
  for (let at = 0; at < args.length; at++) {
    const word = args[at] as string
    const [option = '', attached] = word.split(/=(.*)/s)
    if (LOADS_MODULE.test(option)) modules.push(attached ?? args[++at] ?? '')
    else if (TAKES_VALUE.test(word)) at++
    // A variable may hold more options.
    else if (endAtScript && (word === '--' || !/^[-$]/.test(word))) {
      return { modules, script: word === '--' ? args[at + 1] : word }
    }
  }
  return { modules }
}

function loadsPreload(args: Words, endAtScript: boolean): boolean {
  return readArguments(args, endAtScript).modules.some((module) => PRELOAD_SPECIFIER.test(module))
}

/** The script is known only for Node, tsx and ts-node. Another program chooses for itself what it runs. */
export function entryPointsOf(words: Words, nodeOptions = ''): EntryPoints {
  const { modules, script } = RUNS_SCRIPT.test(programOf(words)) ? readArguments(words.slice(1), true) : { modules: [] }
  return { modules: [...readArguments(splitWords(nodeOptions), false).modules, ...modules], script }
}

const optionsLoadPreload = (text: string | undefined) => loadsPreload(splitWords(text ?? ''), false)

export function preloadIsInEnv(env: WorkloadContainer['env']): boolean {
  return optionsLoadPreload(env.get('NODE_OPTIONS')?.value)
}

/** Whether NODE_OPTIONS loads the preload after the assignments among `words`, given whether it did before. */
export function afterAssignments(before: boolean, words: Words): boolean {
  return words.reduce((preloads, word) => {
    const [, appends, value] = NODE_OPTIONS.exec(word) ?? []
    if (value === undefined) return preloads
    const keepsOld = appends === '+' || /\$\{?NODE_OPTIONS\b/.test(value)
    return (preloads && keepsOld) || optionsLoadPreload(value)
  }, before)
}

/**
 * Whether NODE_OPTIONS loads the preload for `main`. An assignment in front of another command applies only to that
 * command.
 */
export function afterScript(before: boolean, commands: readonly Command[], main: Command): boolean {
  const lasting = commands
    .slice(0, commands.indexOf(main))
    .flatMap(({ words, assignments }) => (words.length === 0 ? assignments : words[0] === 'export' ? words : []))
  return afterAssignments(before, [...lasting, ...main.assignments])
}

/**
 * Whether a program loads the preload. A program other than Node is assumed to pass its options on, as tsx and
 * cross-env do.
 */
export function isPreloaded(words: Words, byNodeOptions: boolean): boolean {
  const args = words.slice(1)
  if (NODE.test(programOf(words))) return byNodeOptions || loadsPreload(args, true)
  const passesOn = args.some((word) => optionsLoadPreload(PASSES_OPTIONS.exec(word)?.[2]))
  return afterAssignments(byNodeOptions, args) || passesOn || loadsPreload(args, false)
}

/** Returns the place that gives the app the preload, if there is one. */
export function preloadPlace({ signalPath, env }: WorkloadContainer): SourcePlace | undefined {
  const variable = preloadIsInEnv(env) ? env.get('NODE_OPTIONS')?.at : undefined
  const last = signalPath?.at(-1)
  if (last?.kind !== 'app' && last?.kind !== 'runner') return variable
  // Containers often share their variables, and a runtime other than Node ignores NODE_OPTIONS.
  const isOtherRuntime = RUNTIME.test(last.program) && !NODE.test(last.program) && !PACKAGE_RUNNER.test(last.program)
  return last.preloaded && !isOtherRuntime ? (variable ?? last.at) : undefined
}
