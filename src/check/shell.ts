import { type Assignment, forEachChild, parse, type SyntaxNode } from 'unbash'
import { fits, holds, type Lookup } from './shell-conditions.js'

/** A command line that has been split into the program and its arguments. */
export type Words = readonly string[]

export interface Command {
  /** The command's words, without quotes, assignments or redirections. Expansions stay as written. */
  readonly words: readonly string[]
  /** The assignments in front of the command, as `NAME=value` without quotes. */
  readonly assignments: readonly string[]
  /** The command's line in the script, counted from 0. */
  readonly line: number
  readonly background: boolean
  /** The operator that joins the command to the next: `&&`, `||` or `|`. */
  readonly operator: string | undefined
  /** The command is in a branch, a loop, a function or a group, so it may run any number of times. */
  readonly nested: boolean
  /** The command is in parentheses, where `exec` replaces only a copy of the shell. */
  readonly inSubshell: boolean
  readonly inLoop: boolean
  /** The name of the function whose body holds the command. */
  readonly inFunction: string | undefined
  /** The undecided branches around the command, outermost first. The commands of one branch share its object. */
  readonly branches: readonly Branch[]
  /** The script's own shell runs the command whenever it gets that far. */
  readonly always: boolean
  readonly redirected: boolean
}

interface Branch {
  /** The branches of one `if` or `case` have the same number. */
  readonly choice: number
}

type CommandContext = Omit<Command, 'words' | 'assignments' | 'line'>

const TOP_LEVEL: CommandContext = {
  background: false,
  operator: undefined,
  nested: false,
  inSubshell: false,
  inLoop: false,
  inFunction: undefined,
  branches: [],
  always: true,
  redirected: false,
}
const LOOP = /^(While|For|ArithmeticFor|Select)$/

/**
 * Lists a script's simple commands in order, without the branches that `lookup` rules out. Nothing is expanded. A
 * script that nests too deeply gives no commands.
 */
export function parseShell(text: string, lookup: Lookup = () => undefined): Command[] {
  const commands: Command[] = []
  let line = 0
  let counted = 0

  function add(words: string[], offset: number, context: CommandContext, assignments: string[] = []): void {
    for (; counted < offset; counted++) if (text[counted] === '\n') line++
    commands.push({ words, assignments, line, ...context })
  }

  /**
   * A variable's value from outside holds only until the script may have changed it. A function has arguments of its
   * own.
   */
  function lookupIn({ inFunction, inLoop }: CommandContext): Lookup {
    return (name) => {
      const changes = ({ words, assignments }: Command) =>
        /^\d/.test(name)
          ? words[0] === 'shift' || (words[0] === 'set' && (words.includes('--') || /^[^-+]/.test(words[1] ?? '')))
          : /^(\.|source|eval)$/.test(words[0] ?? '') ||
            [...words, ...assignments].some((word) => word === name || word.startsWith(`${name}=`))
      const value = inFunction || inLoop ? undefined : lookup(name)
      return value === undefined || commands.some(changes) ? undefined : value
    }
  }

  /** Visits the branches up to the first that is surely taken. `isTaken` gives undefined where that is not known. */
  function choose(
    choice: number,
    options: { body: SyntaxNode; isTaken(): boolean | undefined }[],
    outer: CommandContext,
  ): void {
    let isDecided = true
    for (const { body, isTaken } of options) {
      const taken = isTaken()
      if (taken === false) continue
      isDecided &&= taken === true
      const undecided = { always: false, branches: [...outer.branches, { choice }] }
      visit(body, { ...outer, nested: true, ...(!isDecided && undecided) })
      if (taken) return
    }
  }

  function visit(node: SyntaxNode, context: CommandContext): void {
    if (node.type === 'Command') {
      const args = node.args.map((each) => (each.type === 'Word' ? each.value : unquoted(each)))
      const assignments = node.prefix.flatMap((each) => (each.type === 'Assignment' ? unquoted(each) : []))
      add(
        node.name ? [node.name.value, ...args] : [],
        node.pos,
        { ...context, redirected: node.redirects.length > 0 },
        assignments,
      )
    } else if (node.type === 'TestCommand' || node.type === 'ArithmeticCommand') add(['test'], node.pos, context)
    else if (node.type === 'Statement') {
      visit(node.command, node.background ? { ...context, background: true, always: false } : context)
    } else if (node.type === 'AndOr' || node.type === 'Pipeline') {
      for (const [index, each] of node.commands.entries()) {
        const operator = node.operators[index]?.replace('|&', '|') ?? context.operator
        visit(each, { ...context, operator, always: context.always && node.commands.length === 1 })
      }
    } else if (node.type === 'If') {
      const options = [node, ...node.elif].map(({ clause, then: body }) => ({
        body,
        isTaken() {
          visit(clause, { ...context, nested: true, always: false })
          return holds(clause, lookupIn(context))
        },
      }))
      choose(node.pos, node.else ? [...options, { body: node.else, isTaken: () => true }] : options, context)
    } else if (node.type === 'Case') {
      const fallsThrough = node.items.some(({ terminator }) => terminator && terminator !== ';;')
      const options = node.items.map((item) => ({
        body: item.body,
        isTaken: () => (fallsThrough ? undefined : fits(node.word, item, lookupIn(context))),
      }))
      choose(node.pos, options, context)
    } else if (node.type !== 'Word' && node.type !== 'HereDoc') {
      const inSubshell = context.inSubshell || node.type === 'Subshell'
      const inLoop = context.inLoop || LOOP.test(node.type)
      const inFunction = node.type === 'Function' ? node.name.value : context.inFunction
      const always = context.always && !inSubshell && !inLoop && !inFunction
      forEachChild(node, (child) => visit(child, { ...context, nested: true, inSubshell, inLoop, inFunction, always }))
    }
  }

  try {
    for (const statement of parse(text).commands) visit(statement, TOP_LEVEL)
    return commands
  } catch (error) {
    if (error instanceof RangeError) return []
    throw error
  }
}

function unquoted({ name, append, value, text }: Assignment): string {
  return value.type === 'Word' ? `${name}${append ? '+' : ''}=${value.value}` : text
}

const WORD = /(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|\S)+/gs
const QUOTING = /"((?:\\.|[^"\\])*)"|'([^']*)'|\\(.)/gs

/** Splits at blanks and removes quotes, as Compose and systemd do with a command that no shell reads. */
export function splitWords(text: string): string[] {
  const unquote = (_: string, double?: string, single?: string, escaped = '') =>
    double?.replace(/\\(["$`\\])/g, '$1') ?? single ?? escaped
  return (text.match(WORD) ?? []).map((word) => word.replace(QUOTING, unquote))
}
