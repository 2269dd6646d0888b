// The signed-in user's password and tokens.
import { Button } from "../shared/controls";
import { call, pathOf, session } from "./api";
import { attempt, Choice, confirm, FormDialog, Input, open, SecretDialog, useDraft } from "./forms";
import type { IssuedToken, TokenView, UserView } from "./types";
import { Heading, PagedTable, Panel, useHubUrl, when } from "./widgets";

export const NEW_PASSWORD = {
  type: "password",
  autocomplete: "new-password",
  required: true,
  minLength: 10,
  hint: "At least 10 characters.",
} as const;
export const PASSWORD = { type: "password", autocomplete: "current-password", required: true } as const;

export function AccountPage({ user }: { user: UserView }) {
  const tokens = pathOf("users", user.name, "tokens");
  const hubUrl = useHubUrl();
  const signOut = async () => {
    await call("DELETE", "session");
    location.replace("/");
  };
  const revoke = ({ id, name }: TokenView) =>
    confirm("Revoke", name || id, "Whatever uses this token stops working.", () => call("DELETE", `${tokens}/${id}`));
  return (
    <>
      <Heading title={user.name} about={user.admin ? "You are an admin of this hub." : undefined}>
        {!user.sso && <Button onClick={() => open(<PasswordDialog name={user.name} />)}>Change password</Button>}
        <Button onClick={() => attempt("Could not sign out", signOut())}>Sign out</Button>
      </Heading>
      <Panel title="API tokens" action={<Button onClick={() => open(<TokenDialog path={tokens} />)}>New token</Button>}>
        <p class="muted">
          A token acts as you. Scripts send it as <code>Authorization: Bearer TOKEN</code>. For the command line, paste
          it into <code>stepsight hub login {hubUrl} --with-token</code>.
          {user.sso && " Your tokens pause if you have not signed in here for some time."}
        </p>
        <PagedTable<TokenView>
          path={tokens}
          empty="You have no tokens."
          columns={{
            Name: ({ name, id }) => name || id,
            Created: ({ created_at }) => when(created_at),
            Expires: ({ expires_at }) => when(expires_at) || "Never",
            Actions: (token) => (
              <Button kind="quiet" onClick={() => revoke(token)}>
                Revoke
              </Button>
            ),
          }}
        />
      </Panel>
    </>
  );
}

export function PasswordDialog({ name }: { name: string }) {
  const isOwn = name === session.value?.user.name;
  const [draft, bind] = useDraft({ current_password: "", password: "" });
  const save = () => call("PATCH", pathOf("users", name), isOwn ? draft : { password: draft.password });
  return (
    <FormDialog title={isOwn ? "Change your password" : `Set the password of ${name}`} action="Save" onSubmit={save}>
      {isOwn && <Input label="Current password" {...PASSWORD} autofocus {...bind("current_password")} />}
      <Input label="New password" {...NEW_PASSWORD} autofocus={!isOwn} {...bind("password")} />
    </FormDialog>
  );
}

export const lifetimes = (...days: number[]) =>
  days.map((count): [string, string] => [String(count * 86400), count === 1 ? "1 day" : `${count} days`]);

function TokenDialog({ path }: { path: string }) {
  const [draft, bind] = useDraft({ name: "", seconds: String(90 * 86400) });
  const create = async () => {
    const body = { name: draft.name, expires_in_seconds: Number(draft.seconds) || null };
    open(<SecretDialog title="Your new token" secret={(await call<IssuedToken>("POST", path, body)).token} />);
  };
  return (
    <FormDialog title="New token" action="Create" onSubmit={create}>
      <Input label="What it is for" required autofocus {...bind("name")} />
      <Choice label="Expires after" optional="Never" choices={lifetimes(7, 30, 90, 365)} {...bind("seconds")} />
    </FormDialog>
  );
}
