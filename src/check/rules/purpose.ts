import { posix } from 'node:path'
import { SHELL } from '../../programs/launchers.js'
import { parseShell } from '../shell.js'
import type { Container, Workload } from '../workload.js'

/** Matches a whole folder name, or a word at the end of a file's name, as in `compose.dev.yml` and `Dockerfile.dev`. */
const inPath = (words: string) => new RegExp(`(^|/)(${words})/|[._-](${words})(\\.(ya?ml|json))?$`, 'i')

const DEVELOPMENT_PATH = inPath('dev|development|(?<!usr/)local|\\.devcontainer')
const TEST_PATH = inPath('tests?|e2e|__tests__|testdata|fixtures')
const TEST_TARGET = /^(tests?|e2e)$/i
const TEST_RUNNER = /^(jest|vitest|mocha|ava|karma|cypress|pytest|tox|rspec|phpunit)$/
const TEST_COMMAND = /(^|\s)(npm|pnpm|yarn|go|cargo|dotnet|playwright|\S*(mvnw?|gradlew?)) (run )?test(:\S+)?(\s|$)/
const IDLE_PROGRAM = /^(sleep|date|echo|printf|true|:|test|\[|tail|wait|trap|set|touch|hostname)$/

/** False if the files show that the workload is for development or for tests. */
export function mayBeProduction(workload: Workload): boolean {
  const { development, at, containers } = workload
  return !development && !DEVELOPMENT_PATH.test(at.file) && !containers.some((each) => isTest(each, workload))
}

/** A test and an idle loop have no work that a lost signal could cut. */
export function hasWorkToLose(container: Container, workload: Workload): boolean {
  return !isTest(container, workload) && !isIdle(container)
}

function isTest(container: Container, { at }: Workload): boolean {
  return (
    TEST_PATH.test(at.file) ||
    TEST_TARGET.test(container.build?.target ?? '') ||
    TEST_RUNNER.test(container.signalPath?.at(-1)?.program ?? '') ||
    TEST_COMMAND.test(
      commandOf(container)
        .join(' ')
        .split(/[;&|\n]/)
        .at(-1) ?? '',
    )
  )
}

function isIdle(container: Container): boolean {
  const words = commandOf(container)
  const [program = '', option = '', ...operands] = words
  const isInline = SHELL.test(posix.basename(program)) && /^-[a-z]*c[a-z]*$/.test(option)
  const script = operands.find((word) => word !== '--') ?? ''
  const commands = isInline ? parseShell(script).map((command) => command.words) : [words]
  const programs = commands.flatMap((each) => each.slice(0, 1)).map((word) => posix.basename(word))
  return programs.length > 0 && programs.every((each) => IDLE_PROGRAM.test(each))
}

function commandOf({ command }: Container): string[] {
  return [...(command?.entrypoint?.words ?? []), ...(command?.args?.words ?? [])]
}
