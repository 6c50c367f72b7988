import type { Command } from '../shell.js'
import { isExec, mainCommand, startsApp } from './programs.js'

/** One way through a script's branches: the commands that may run, and the command that starts the app. */
export interface ScriptRun {
  readonly commands: readonly Command[]
  readonly main: Command
}

const MAX_SCRIPT_RUNS = 8
/** A branch with one of these words is a one-off task or a development server, which no rollout stops. */
const NOT_A_SERVICE =
  /migrat|seed|collectstatic|install|nodemon|runserver|\b(dev|debug|watch|reload|tests?|build|shell|console|help|version)\b| -[cev]\b/i

/**
 * Lists the ways through a script. The run that ends in the script's last command is first, followed by each other
 * branch that starts an app.
 */
export function runsThrough(script: readonly Command[]): ScriptRun[] {
  const end = script.findIndex((command) => command.always && (isExec(command) || command.words[0] === 'exit'))
  const commands = end === -1 ? script : script.slice(0, end + 1)
  const last = mainCommand(commands)
  if (!last) return []

  const runs = [{ commands: commands.filter((each) => !excludes(each, last)), main: last }]
  for (const [index, main] of commands.entries()) {
    if (runs.length === MAX_SCRIPT_RUNS) break
    const branch = main.branches.at(-1)
    if (!branch || main === last || main.inFunction || !(isExec(main) || startsApp(main.words))) continue
    if (NOT_A_SERVICE.test(main.words.join(' '))) continue
    const next = commands[index + 1]
    const exits = next?.branches.at(-1) === branch && /^exit( 0| \$\?)?$/.test(next.words.join(' '))
    const endsScript = isExec(main) || exits
    if (!endsScript && !excludes(main, last)) continue
    const own = (endsScript ? commands.slice(0, index + 1) : commands).filter((each) => !excludes(each, main))
    if (mainCommand(own) === main) runs.push({ commands: own, main })
  }
  return runs
}

/** Whether two commands lie in different branches of one `if` or `case`. */
function excludes(a: Command, b: Command): boolean {
  return a.branches.some((branch, depth) => branch !== b.branches[depth] && branch.choice === b.branches[depth]?.choice)
}
