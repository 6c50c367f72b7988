import { posix } from 'node:path'
import { SHELL } from '../../programs/launchers.js'
import { parseShell } from '../shell.js'
import type { Workload, WorkloadContainer } from '../workload.js'

/** Matches a whole folder name, or a word at the end of a file's name, as in `compose.dev.yml` and `Dockerfile.dev`. */
const inPath = (words: string) => new RegExp(`(^|/)(${words})/|[._-](${words})(\\.(ya?ml|json))?$`, 'i')

const DEVELOPMENT_PATH = inPath('dev|development|(?<!usr/)local|\\.devcontainer')
/** A Compose file is named for its purpose, while a manifest may be named for a product such as `dev-portal`. */
const DEVELOPMENT_STACK = /(^|[._-])(dev|development|devcontainer|local|debug)[._-]/i
const PRODUCTION_STACK = /(^|[/._-])(prod|production)[/._-]/i
/** These words suggest production, but yield to any sign of development, as in `deploy/compose.dev.yml`. */
const DEPLOYED_STACK = /(^|[/._-])(live|deploy|ec2|swarm|stack)[/._-]/i
const DEVELOPMENT_COMMAND = /(^|\s)((npm|pnpm|yarn) (run )?(start:)?dev|manage\.py runserver\w*|nodemon)(\s|$)/
const ONE_SHOT_COMMAND =
  /\b(manage\.py (migrate|collectstatic)|(rails|rake|sequelize(-cli)?) db:\S+|(artisan|flyway|knex|prisma) migrate\S*|(alembic|flask db) upgrade)(\s|$)/
const TEST_PATH = inPath('tests?|e2e|__tests__|testdata|fixtures')
const TEST_TARGET = /^(tests?|e2e)$/i
const TEST_RUNNER = /^(jest|vitest|mocha|ava|karma|cypress|pytest|tox|rspec|phpunit|locust|k6)$/
const LOAD_TEST_NAME = /^load-?(test|gen|generator)$/i
const TEST_COMMAND = /(^|\s)(npm|pnpm|yarn|go|cargo|dotnet|playwright|\S*(mvnw?|gradlew?)) (run )?test(:\S+)?(\s|$)/
const IDLE_PROGRAM = /^(sleep|date|echo|printf|true|:|test|\[|tail|wait|trap|set|touch|hostname)$/

/** Returns false if the files show that the workload is for development or for tests. */
export function mayBeProduction(workload: Workload): boolean {
  const { development, platform, at, containers } = workload
  if (development || isDevelopmentPath(at.file)) return false
  if (platform === 'compose' && purposeOfStack(workload) === 'development') return false
  return !containers.some((each) => isTest(each, workload))
}

export function isDevelopmentPath(file: string): boolean {
  return DEVELOPMENT_PATH.test(file)
}

/** Returns what a Compose service's path and commands say that its stack is for, if they say. */
export function purposeOfStack({ at, containers }: Workload): 'production' | 'development' | undefined {
  if (PRODUCTION_STACK.test(at.file)) return 'production'
  if (DEVELOPMENT_STACK.test(posix.basename(at.file))) return 'development'
  if (containers.some((each) => DEVELOPMENT_COMMAND.test(lastCommandOf(each)))) return 'development'
  return DEPLOYED_STACK.test(at.file) ? 'production' : undefined
}

/** A test and an idle loop have no work that a lost signal could cut, and no rollout stops a migration. */
export function hasWorkToLose(container: WorkloadContainer, workload: Workload): boolean {
  return !isTest(container, workload) && !isIdle(container) && !ONE_SHOT_COMMAND.test(lastCommandOf(container))
}

function isTest(container: WorkloadContainer, { at, name }: Workload): boolean {
  return (
    TEST_PATH.test(at.file) ||
    LOAD_TEST_NAME.test(name) ||
    TEST_TARGET.test(container.build?.target ?? '') ||
    TEST_RUNNER.test(container.signalPath?.at(-1)?.program ?? '') ||
    TEST_COMMAND.test(lastCommandOf(container))
  )
}

function isIdle(container: WorkloadContainer): boolean {
  const words = commandOf(container)
  const [program = '', option = '', ...operands] = words
  const isInline = SHELL.test(posix.basename(program)) && /^-[a-z]*c[a-z]*$/.test(option)
  const script = operands.find((word) => word !== '--') ?? ''
  const commands = isInline ? parseShell(script).map((command) => command.words) : [words]
  const programs = commands.flatMap((each) => each.slice(0, 1)).map((word) => posix.basename(word))
  return programs.length > 0 && programs.every((each) => IDLE_PROGRAM.test(each))
}

function lastCommandOf(container: WorkloadContainer): string {
  return (
    commandOf(container)
      .join(' ')
      .trim()
      .split(/[;&|\n]/)
      .at(-1) ?? ''
  )
}

function commandOf({ command }: WorkloadContainer): string[] {
  return [...(command?.entrypoint?.words ?? []), ...(command?.args?.words ?? [])]
}
