import { expect, test } from 'vitest'
import { wrapMethod } from './wrap-method.js'

const greeterClass = () =>
  class {
    name = 'Ada'
    greet(word: string) {
      return `${word} ${this.name}`
    }
  }

test('a wrapper on a prototype gets the bound method, the arguments and the instance', () => {
  const Greeter = greeterClass()
  const { greet } = Greeter.prototype
  const undo = wrapMethod<{ name: string }>(Greeter.prototype, 'greet', (call, args, self) => [
    call(...args),
    self.name,
  ])
  expect(new Greeter().greet('hello')).toEqual(['hello Ada', 'Ada'])
  undo()
  expect(Greeter.prototype.greet).toBe(greet)
})

test('undoing the wrap of an inherited method leaves no own property', () => {
  const greeter = new (greeterClass())()
  wrapMethod(greeter, 'greet', () => 'wrapped')()
  expect(Object.hasOwn(greeter, 'greet')).toBe(false)
})

test('undoing a wrap keeps a later wrap of the same method', () => {
  const greeter = new (greeterClass())()
  const undo = wrapMethod(greeter, 'greet', (call, args) => `${call(...args)} first`)
  wrapMethod(greeter, 'greet', (call, args) => `${call(...args)} second`)
  undo()
  expect(greeter.greet('hello')).toBe('hello Ada second')
})
